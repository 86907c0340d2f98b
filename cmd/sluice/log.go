package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/shardlog/disk"
)

func init() { register(newLogCommand) }

// maxDamageLines keeps a badly damaged log from hiding the others.
const maxDamageLines = 50

func newLogCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "log",
		Short: "Inspect or repair the log in a data folder",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	dir := cmd.PersistentFlags().String("data", ".sluice", "the gateway's data folder `DIR`")
	cmd.AddCommand(&cobra.Command{
		Use:     "inspect",
		Short:   "Verify every record and name any damage",
		Example: "  sluice log inspect --data /var/lib/sluice",
		Long: "Verify every record in the data folder, and name any damage by file, bytes and\n" +
			"records. Nothing is changed. Stop the gateway first.\n\n" +
			"Exit 0: no damage; 2: damage found; 1: the folder could not be read.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return inspectLog(cmd.Context(), cmd.OutOrStdout(), *dir) },
	}, &cobra.Command{
		Use:     "repair",
		Short:   "Give up damaged records, so that all others can be delivered",
		Example: "  sluice log repair --data /var/lib/sluice",
		Long: "Copy each damaged file aside, mark its damaged records as lost, and keep every\n" +
			"other record. A record is one batch. Stop the gateway first. It is safe to run\n" +
			"again, and does nothing to a folder without damage.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return repairLog(cmd.Context(), cmd.OutOrStdout(), *dir) },
	})
	return cmd
}

func inspectLog(ctx context.Context, out io.Writer, dir string) error {
	reports, err := disk.Inspect(ctx, dir, disk.Options{})
	if err := errors.Join(err, printLogReports(out, reports, "damaged")); err != nil {
		return err
	}
	if slices.ContainsFunc(reports, logIsDamaged) {
		return withExit(exitPartial, withRemedy(errors.New("the log is damaged"),
			fmt.Sprintf("Run `sluice log repair --data %s` to give up the damaged parts and deliver the rest.", dir)))
	}
	_, err = fmt.Fprintln(out, "No damage found.")
	return err
}

func repairLog(ctx context.Context, out io.Writer, dir string) error {
	reports, err := disk.Repair(ctx, dir, disk.Options{})
	if err := errors.Join(err, printLogReports(out, reports, "repaired")); err != nil {
		return err
	}
	outcome := "No damage found; nothing was changed."
	if slices.ContainsFunc(reports, logIsDamaged) {
		outcome = "Repaired. The records named above are given up; start the gateway to deliver the rest."
	}
	_, err = fmt.Fprintln(out, outcome)
	return err
}

func logIsDamaged(r disk.Report) bool { return len(r.Damage) > 0 }

// printLogReports gives a line to each log, and then the details of those that
// have any. damagedState is what to call a log in which damage was found.
func printLogReports(out io.Writer, reports []disk.Report, damagedState string) error {
	if len(reports) == 0 {
		return nil
	}
	var summary, details strings.Builder
	summary.WriteString("LOG\tID\tRECORDS\tCHECKPOINT\tBYTES\tSTATE\n")
	for _, r := range reports {
		records, state := "none", "ok"
		if r.Last >= r.First {
			records = fmt.Sprintf("%d-%d", r.First, r.Last)
		}
		if logIsDamaged(r) {
			state = damagedState
		}
		fmt.Fprintf(&summary, "%s\t%s\t%s\t%d\t%d\t%s\n", r.Name, r.ID, records, r.Checkpoint, r.Bytes, state)
		if lines := logDetails(r); len(lines) > 0 {
			fmt.Fprintf(&details, "\n%s:\n  %s\n", r.Name, strings.Join(lines, "\n  "))
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, summary.String()); err != nil {
		return err
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := fmt.Fprintln(out, details.String())
	return err
}

func logDetails(r disk.Report) []string {
	var lines []string
	for _, d := range r.Damage[:min(len(r.Damage), maxDamageLines)] {
		lines = append(lines, "damage: "+d.String())
	}
	if more := len(r.Damage) - maxDamageLines; more > 0 {
		lines = append(lines, fmt.Sprintf("damage: in %d more places", more))
	}
	if r.CheckpointLost {
		lines = append(lines, "warning: a repair keeps the records but cannot bring back what the checkpoint knew: "+
			"how far delivery had come, and the sequences and counts of records already trimmed. Check the table for repeats afterwards")
	}
	for _, path := range r.KeptAside {
		lines = append(lines, "kept aside: "+path)
	}
	if r.Lost > 0 {
		lines = append(lines, fmt.Sprintf("note: records given up by an earlier repair: %d", r.Lost))
	}
	for _, note := range r.Notes {
		lines = append(lines, "note: "+note)
	}
	return lines
}
