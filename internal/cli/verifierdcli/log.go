package verifierdcli

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/translog"
)

func newLog() *cobra.Command {
	return group("log", "Show the log's public key or its newest checkpoint",
		newLogText("key", "Print the log's public key, as --log-key takes it", (*client.Client).LogKey, readLogKey),
		newLogText("checkpoint", "Print the newest checkpoint, to keep for audit --since", (*client.Client).Checkpoint, readCheckpoint),
	)
}

// newLogText makes a command that prints one text, from the database or from the service.
func newLogText(use, short string, ask func(*client.Client, context.Context) (string, error), read func(context.Context, postgres.Querier) (string, error)) *cobra.Command {
	var where storage
	cmd := &cobra.Command{
		Use: use, Short: short, Args: exactly(),
		Long: short + ".\n\nIt reads the database. Given neither that nor a data directory, it asks $VERIFIERD_URL if that is set.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			url, err := setting.Credential("VERIFIERD_URL")
			if err != nil {
				return err
			}
			var text string
			if url != "" && where == (storage{}) {
				var c *client.Client
				if c, err = client.New(url, "none"); err == nil { // these routes need no token
					text, err = ask(c, cmd.Context())
				}
			} else {
				err = where.withDatabase(cmd.Context(), func(pool *pgxpool.Pool) (err error) {
					text, err = read(cmd.Context(), pool)
					return err
				})
			}
			if err != nil {
				return err
			}
			return newPrinter(cmd).lines(strings.Split(strings.TrimSpace(text), "\n")...)
		},
	}
	where.addFlags(cmd)
	bindEnvironment(cmd)
	return cmd
}

func readLogKey(ctx context.Context, db postgres.Querier) (string, error) {
	key, err := translog.ReadKey(ctx, db)
	if err != nil {
		return "", err
	}
	return key.String(), nil
}

func readCheckpoint(ctx context.Context, db postgres.Querier) (string, error) {
	key, err := translog.ReadKey(ctx, db)
	if err != nil {
		return "", err
	}
	checkpoint, _, err := key.Newest(ctx, db)
	return checkpoint, err
}

func (p printer) lines(lines ...string) error {
	for _, line := range lines {
		if err := p.linef("%s", line); err != nil {
			return err
		}
	}
	return nil
}

// A logKeyFlag is --log-key. An empty value is an error, and never passes for no key.
type logKeyFlag struct{ key *translog.Key }

func (f *logKeyFlag) Set(text string) (err error) {
	f.key, err = translog.ParseKey(text)
	return err
}

func (f *logKeyFlag) String() string {
	if f.key == nil {
		return ""
	}
	return f.key.String()
}

func (f *logKeyFlag) Type() string { return "KEY" }

// plural puts a count before a noun that takes an s.
func plural(count int64, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
