package verifierdcli

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/postgres/embedded"
)

func newUpgradeDatabase() *cobra.Command {
	var (
		where       storage
		oldPrograms string
	)
	cmd := &cobra.Command{
		Use:   "upgrade-database",
		Short: "Move the embedded database to a new major version of PostgreSQL",
		Long: `Move the embedded database to the newest PostgreSQL that is installed, or to the one in
VERIFIERD_POSTGRES_BIN. Stop the server first. Nothing is lost, and no restore fence is set.

It needs the programs of both versions, and disk space for a second copy of the database.
If it fails or is interrupted, the database is whole, and you can run it again.`,
		Example: "  verifierd upgrade-database --old-bin /opt/postgresql-15/bin",
		Args:    exactly(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if where.databaseURL != "" {
				return errors.New("this upgrades only the embedded database, but a database URL is set: upgrade your own server with pg_upgrade")
			}
			dir, err := where.dir()
			if err != nil {
				return err
			}
			ctx := cmd.Context()
			versions, err := embedded.Upgrade(ctx, string(dir), oldPrograms, quietLog())
			if err != nil {
				return err
			}
			if versions.From == versions.To {
				return newPrinter(cmd).linef("The database is already on PostgreSQL %d.", versions.To)
			}
			err = where.withWritableDatabase(ctx, func(pool *pgxpool.Pool) error {
				_, err := pool.Exec(ctx, "ANALYZE") // pg_upgrade does not keep all statistics
				return err
			})
			if err != nil {
				return fmt.Errorf("the database is now on PostgreSQL %d, but gathering its statistics failed: %w", versions.To, err)
			}
			return newPrinter(cmd).linef("Upgraded the database from PostgreSQL %d to %d.", versions.From, versions.To)
		},
	}
	where.addFlags(cmd)
	setting.Verifierd.BindAll(cmd)
	cmd.Flags().StringVar(&oldPrograms, "old-bin", "", "bin `DIR` of the PostgreSQL that made the database, if verifierd cannot find it")
	return cmd
}
