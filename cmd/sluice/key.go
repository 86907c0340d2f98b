package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/auth"
	"github.com/sluice/sluice/internal/config"
)

func init() { register(newKeyCommand) }

func newKeyCommand() *cobra.Command {
	cmd := group("key", "Create, list or revoke API keys")
	cmd.AddCommand(newKeyCreateCommand(), newKeyListCommand(), newKeyRevokeCommand())
	return cmd
}

// loadKeySettings returns a configuration that has auth.keys_file.
func loadKeySettings(files *configFlag) (*config.Config, error) {
	cfg, err := files.load()
	if err != nil {
		return nil, err
	}
	if cfg.Auth == nil || cfg.Auth.KeysFile == "" {
		return nil, withRemedy(errors.New("the configuration has no auth.keys_file"),
			"Add `auth: {keys_file: keys.json}` to it, and restart the gateway.")
	}
	return cfg, nil
}

func newKeyCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make a key and print its secret",
		Long: `Make a key and print its secret, which cannot be shown again: auth.keys_file
holds only a hash. A running gateway takes the key at once.

With no flags a key may write to every stream, and read its status.`,
		Example: `  sluice key create checkout --config sluice.yaml --stream payments
  sluice key create fleet --stream readings --producer 'sensor-*'
  sluice key create prometheus --read-only`,
		Args: cobra.ExactArgs(1),
	}
	var (
		scope  auth.Scope
		limits auth.Limits
		bytes  config.Size
	)
	files, flags := addConfigFlag(cmd), cmd.Flags()
	flags.StringArrayVar(&scope.Streams, "stream", nil, "limit the key to this `STREAM`; may be repeated")
	flags.StringVar(&scope.Producer, "producer", "", "limit the key to this `PRODUCER` and PRODUCER:ANYTHING, and reserve those names for it; may end in *")
	flags.BoolVar(&scope.Admin, "admin", false, "also allow pausing, resetting, and reading and replaying dead letters")
	flags.BoolVar(&scope.ReadOnly, "read-only", false, "allow only status and metrics")
	flags.Int64Var(&limits.RequestsPerSecond, "requests-per-second", 0, "quota of `N` requests or batches, shared with the key's tokens")
	flags.Func("bytes-per-second", "quota of uncompressed bytes, as a `SIZE` such as 5MiB", func(text string) error { return bytes.UnmarshalText([]byte(text)) })

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flags.Changed("producer") && scope.Producer == "" {
			return withRemedy(errors.New("--producer is empty"), "Name one, or leave the flag out for a key that may use any.")
		}
		cfg, err := loadKeySettings(files)
		if err != nil {
			return err
		}
		if err := auth.EnsureTokenSecret(cfg.Auth); err != nil {
			return err
		}
		limits.BytesPerSecond = int64(bytes)
		secret, err := auth.CreateKey(cfg.Auth.KeysFile, args[0], scope, limits)
		if err != nil {
			return err
		}
		for _, stream := range scope.Streams {
			if _, _, served := cfg.Stream(stream); !served && len(cfg.Streams) > 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "Note: the configuration has no stream named %s yet.\n", stream)
			}
		}
		if _, err := fmt.Fprintln(cmd.OutOrStdout(), secret); err != nil {
			return errors.Join(err, auth.RevokeKey(cfg.Auth.KeysFile, args[0])) // Nobody has it.
		}
		return nil
	}
	return cmd
}

func newKeyListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "Show the keys and their scopes", Example: "  sluice key list --config sluice.yaml", Args: cobra.NoArgs}
	files, format := addConfigFlag(cmd), addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := loadKeySettings(files)
		if err != nil {
			return err
		}
		keys, err := auth.ListKeys(cfg.Auth.KeysFile)
		if err != nil {
			return err
		}
		if format.json() {
			return printKeysJSON(json.NewEncoder(cmd.OutOrStdout()), keys)
		}
		rows := [][]any{{"NAME", "MAY", "STREAMS", "PRODUCER", "QUOTA", "CREATED"}}
		for _, k := range keys {
			rows = append(rows, []any{
				k.Name, roleOf(k.Scope), cmp.Or(strings.Join(k.Streams, ","), "all"), cmp.Or(k.Producer, "any"),
				quotaOf(k.Limits), k.Created.Format(time.DateOnly),
			})
		}
		printColumns(cmd.OutOrStdout(), rows)
		return nil
	}
	return cmd
}

func printKeysJSON(out *json.Encoder, keys []auth.Key) error {
	for _, k := range keys {
		err := out.Encode(struct {
			Name    string    `json:"name"`
			Created time.Time `json:"created"`
			auth.Scope
			auth.Limits
		}{k.Name, k.Created, k.Scope, k.Limits})
		if err != nil {
			return err
		}
	}
	return nil
}

func roleOf(scope auth.Scope) string {
	switch {
	case scope.Admin:
		return "admin"
	case scope.ReadOnly:
		return "read"
	}
	return "write"
}

func quotaOf(limits auth.Limits) string {
	var parts []string
	if limits.RequestsPerSecond > 0 {
		parts = append(parts, plural(uint64(limits.RequestsPerSecond), "request")+"/s")
	}
	if limits.BytesPerSecond > 0 {
		parts = append(parts, fmt.Sprintf("%v/s", config.Size(limits.BytesPerSecond)))
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

func newKeyRevokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke NAME",
		Short: "End a key, its tokens and their open streams",
		Long: `End a key, the tokens made from it, and their open streams. A running gateway
obeys within 5 seconds. Rows that were acknowledged are still delivered.`,
		Example: "  sluice key revoke checkout --config sluice.yaml",
		Args:    cobra.ExactArgs(1),
	}
	files := addConfigFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := loadKeySettings(files)
		if err != nil {
			return err
		}
		if err := auth.RevokeKey(cfg.Auth.KeysFile, args[0]); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Key %s is revoked.\n", args[0])
		return nil
	}
	return cmd
}
