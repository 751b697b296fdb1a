package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/backup"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/postgres/embedded"
	"github.com/verifierd/verifierd/internal/translog"
)

// logStorage is storage for commands that also need the log's private key.
type logStorage struct {
	storage
	keyFile string
}

func (s *logStorage) addFlags(cmd *cobra.Command) {
	s.storage.addFlags(cmd)
	cmd.Flags().StringVar(&s.keyFile, "log-key-file", "", "private key that signs the log (default log-key in the data directory)")
	bindEnvironment(cmd)
}

func (s *logStorage) config() (translog.Config, error) {
	dir, err := s.dir()
	return translog.Config{KeyFile: cmp.Or(s.keyFile, dir.Path(datadir.LogKey)), DataDir: dir, Log: quietLog()}, err
}

func newBackup() *cobra.Command {
	var (
		where      logStorage
		withoutKey bool
	)
	cmd := &cobra.Command{
		Use:   "backup DIR",
		Short: "Copy the database and the log key to a new directory",
		Long: `Copy the database, as of one moment, and the log's private key to a new directory
that only you can enter. The server may run.`,
		Example: "  verifierd backup /mnt/backups/monday",
		Args:    exactly("DIR"),
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := where.config()
			if err != nil {
				return err
			}
			advice := "It holds the log's private key: keep it secret."
			if withoutKey {
				config.KeyFile, advice = "", "It does NOT hold the log's private key, and cannot be restored without it: keep that safe."
			}
			err = where.withDatabase(cmd.Context(), func(pool *pgxpool.Pool) error { return backup.Write(cmd.Context(), pool, config.KeyFile, args[0]) })
			if err != nil {
				return err
			}
			return newPrinter(cmd).lines("Wrote the backup "+args[0], advice)
		},
	}
	where.addFlags(cmd)
	cmd.Flags().BoolVar(&withoutKey, "without-log-key", false, "leave out the log key, which you keep elsewhere")
	return cmd
}

func newRestore() *cobra.Command {
	var where logStorage
	cmd := &cobra.Command{
		Use:   "restore DIR",
		Short: "Load a backup into an empty database, and fence it",
		Long: `Load a backup into a new data directory or an empty database, and then do what
"verifierd restored" does. It replaces nothing. Stop every replica of the old database first.`,
		Example: "  verifierd restore /mnt/backups/monday --data-dir /srv/verifierd-new",
		Args:    exactly("DIR"),
		RunE: func(cmd *cobra.Command, args []string) error {
			source := backup.Source(args[0])
			config, err := where.config()
			if err == nil {
				err = source.Check(config.KeyFile)
			}
			if err != nil {
				return err
			}
			return where.fence(cmd, embedded.Start, source.Restore)
		},
	}
	where.addFlags(cmd)
	addJSONFlag(cmd)
	return cmd
}

func newRestored() *cobra.Command {
	var where logStorage
	cmd := &cobra.Command{
		Use:   "restored",
		Short: "Fence a database that was restored by other means",
		Long: `Fence a database that may have lost commits: one restored from a snapshot, or an
asynchronous standby that was promoted. Run it as the owner, before any replica starts.

Outputs that were signed before now are refused as predates_restore, since their
accepts may be lost. The log goes on under a new name, so its public key changes.`,
		Example: "  verifierd restored --database-url postgres://owner@db/verifierd --log-key-file log-key",
		Args:    exactly(),
		RunE:    func(cmd *cobra.Command, _ []string) error { return where.fence(cmd, embedded.Attach, backup.Fence) },
	}
	where.addFlags(cmd)
	addJSONFlag(cmd)
	return cmd
}

func (s *logStorage) fence(cmd *cobra.Command, open embeddedOpener, fence func(context.Context, translog.Config) (*backup.Fenced, error)) error {
	config, err := s.config()
	if err != nil {
		return err
	}
	return s.openDatabase(cmd.Context(), open, func(pool *pgxpool.Pool) error {
		config.Pool = pool
		fenced, err := fence(cmd.Context(), config)
		if err != nil {
			return err
		}
		return newPrinter(cmd).show(fenced,
			[]string{fmt.Sprintf("Fenced at %s: outputs signed before then, or within the leeway after, must be signed anew.", timeCell(&fenced.At))},
			[]string{"The log has a new name. Its key is now " + fenced.Key},
			[]string{"Earlier evidence files still check with " + fenced.FormerKey},
			[]string{fmt.Sprintf("Registry changes after %s are LOST: repeat revocations before consumers are let in.", timeCell(&fenced.LastEvent))},
			[]string{"Restart any replica that is running."})
	})
}
