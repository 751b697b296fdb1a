package verifierdcli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/connection"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/datadir"
)

// A session is one run of a command that calls the service.
type session struct {
	printer
	ctx    context.Context
	client *client.Client
}

// remote makes cmd a command that calls the service. It adds the connection flags and
// --json, and connects before it calls run.
func remote(cmd *cobra.Command, run func(s *session, args []string) error) *cobra.Command {
	addRemoteFlags(cmd)
	addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := connect(cmd)
		if err != nil {
			return err
		}
		return run(&session{newPrinter(cmd), cmd.Context(), c}, args)
	}
	return cmd
}

// addRemoteFlags adds the flags that connect reads.
func addRemoteFlags(cmd *cobra.Command) {
	cmd.Flags().String("url", "", "URL of the service, which is called with $VERIFIERD_TOKEN or $VERIFIERD_TOKEN_FILE [$VERIFIERD_URL]")
	cmd.Flags().String("data-dir", "", "without a URL, the local server's data directory [$VERIFIERD_DATA_DIR]")
	cmd.Flags().String("ca-file", "", "with a URL, PEM certificates to trust in place of the system's [$VERIFIERD_CA_FILE]")
	cmd.MarkFlagsMutuallyExclusive("url", "data-dir")
	cobra.CheckErr(cmd.MarkFlagDirname("data-dir"))
}

// connect returns a client of the service at the given URL, or else of the local server.
// The command must have the flags of addRemoteFlags. A token is sent only to the server
// that it belongs to, so the local admin token never goes to a URL that the user gave.
func connect(cmd *cobra.Command, options ...client.Option) (*client.Client, error) {
	url, token, err := chosenService(cmd)
	if err != nil {
		return nil, err
	}
	if url == "" {
		dataDir, err := setting.Verifierd.Lookup(cmd, "data-dir")
		if err != nil {
			return nil, err
		}
		return connectLocally(storage{dataDir: dataDir}, token, options)
	}
	if token.IsZero() {
		return nil, errors.New("a URL needs a token: set VERIFIERD_TOKEN")
	}
	return connection.Open(cmd, url, token, options...)
}

// chosenService returns the URL and the token that the user gave. Either is zero if it
// was not given at all; one that was given empty is an error.
func chosenService(cmd *cobra.Command) (url string, token connection.Credential, err error) {
	token, err = connection.Token()
	if err != nil {
		return "", connection.Credential{}, err
	}
	url, err = connection.URL(cmd)
	if err != nil {
		return "", connection.Credential{}, err
	}
	if cmd.Flag("data-dir").Changed && url != "" {
		return "", connection.Credential{}, nil // The flag overrides VERIFIERD_URL, and the token belongs to that URL.
	}
	return url, token, nil
}

func connectLocally(where storage, token connection.Credential, options []client.Option) (*client.Client, error) {
	dir, err := where.dir()
	if err != nil {
		return nil, err
	}
	url, err := dir.Announced()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("no server is running on %s: start one with `verifierd serve`, or set VERIFIERD_URL and VERIFIERD_TOKEN", dir)
	}
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(url, "https:") {
		trust, err := trustLocalServer(dir)
		if err != nil {
			return nil, err
		}
		options = append(options, client.WithTLS(trust))
	}
	if token.IsZero() {
		token.Token, err = dir.Read(datadir.AdminToken)
		if err != nil {
			return nil, fmt.Errorf("set VERIFIERD_TOKEN, since the local admin token cannot be read: %w", err)
		}
	}
	return token.Client(url, options...)
}

// group returns a command that only contains subcommands. It fails on a missing or
// mistyped subcommand, where cobra would print the help and exit with 0.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short,
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE:               needSubcommand,
	}
	cmd.AddCommand(commands...)
	return cmd
}

func needSubcommand(cmd *cobra.Command, args []string) error {
	var names []string
	for _, command := range cmd.Commands() {
		names = append(names, command.Name())
	}
	if len(args) > 0 {
		return fmt.Errorf("unknown command %q: %s has %s", args[0], cmd.Name(), strings.Join(names, ", "))
	}
	return fmt.Errorf("%s needs a command: %s (see %s --help)", cmd.Name(), strings.Join(names, ", "), cmd.CommandPath())
}

// exactly requires one positional argument for each name. Its error names the first one
// that is missing.
func exactly(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s is missing (usage: %s)", names[len(args)], cmd.UseLine())
		case len(args) > len(names):
			return fmt.Errorf("too many arguments (usage: %s)", cmd.UseLine())
		}
		return nil
	}
}
