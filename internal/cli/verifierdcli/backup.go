package verifierdcli

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/ops/backup"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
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
	setting.Verifierd.BindAll(cmd)
}

func (s *logStorage) config() (translog.Config, error) {
	dir, err := s.dir()
	return translog.Config{KeyFile: cmp.Or(s.keyFile, dir.Path(datadir.LogKey)), DataDir: dir, Log: quietLog()}, err
}

// withRegistry migrates the database, and opens its registry under the log key.
func (s *logStorage) withRegistry(ctx context.Context, run func(*pgxpool.Pool, *registry.Registry) error) error {
	config, err := s.config()
	if err != nil {
		return err
	}
	return s.withWritableDatabase(ctx, func(pool *pgxpool.Pool) error {
		if err := postgres.RefuseNewer(ctx, pool); err != nil {
			return err
		}
		keyring, err := translog.OpenKeyring(ctx, pool, config.KeyFile, config.Log)
		if err != nil {
			return err
		}
		if err := postgres.Migrate(ctx, pool); err != nil {
			return err
		}
		keys, err := registry.Open(ctx, pool, keyring, config.Log)
		if err != nil {
			return err
		}
		return run(pool, keys)
	})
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
that only you can enter. The server may keep running.`,
		Example: "  verifierd backup /mnt/backups/monday",
		Args:    exactly("DIR"),
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := where.config()
			if err != nil {
				return err
			}
			advice := "It holds the log's private key: keep it secret."
			if withoutKey {
				config.KeyFile = ""
				advice = "It does NOT hold the log's private key, and cannot be restored without it: keep that safe."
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
