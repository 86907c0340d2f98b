package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/emulator"
)

func init() { register(newEmulatorCommand) }

func newEmulatorCommand() *cobra.Command {
	var options emulator.Options
	cmd := &cobra.Command{
		Use:   "emulator",
		Short: "Run the local Snowflake alone",
		Long: `Run the local Snowflake alone: Snowpipe Streaming and SQL, on loopback.

It writes DIR/connection.yaml, a configuration that reaches it. Its tables,
addresses and key stay the same from one run on DIR to the next.`,
		Example: `  sluice emulator --chaos 7 &
  sluice serve --config streams.yaml --config .sluice/connection.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("chaos") && options.ChaosSeed == 0 {
				return errors.New("--chaos needs a seed of 1 or more; leave it out for no faults")
			}
			options.Logger = logger(cmd)
			local, err := emulator.Start(cmd.Context(), options)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "The emulator is listening on %s\nReach it with --config %s\n", local.URL(), shellWord(local.ConnectionFile()))
			<-cmd.Context().Done()
			return local.Close()
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Listen, "listen", "", "loopback `ADDR` to serve on (default that of the last run, else any free port)")
	flags.StringVar(&options.Dir, "data", defaultDataDir, "`DIR` for the tables and the connection file")
	flags.BoolVar(&options.Discard, "discard", false, "count appended rows without storing them")
	flags.BoolVar(&options.NoThrottle, "no-throttle", false, "lift the per-channel rate limits")
	flags.Uint64Var(&options.ChaosSeed, "chaos", 0, "inject streaming faults, drawn from `SEED`, that a correct client survives")
	return cmd
}
