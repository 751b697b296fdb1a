package verifierdcli

import (
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/ops/backup"
	"github.com/verifierd/verifierd/internal/ops/retention"
	"github.com/verifierd/verifierd/internal/postgres"
)

func newMigrate() *cobra.Command {
	var (
		where storage
		role  string
		floor *time.Duration
	)
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Bring the schema up to date, and grant a role what replicas need",
		Long: `Bring the schema up to date, as its owner. Replicas can then run under a role that
can neither alter nor delete evidence. Repeat --grant at each upgrade, for new tables.`,
		Example: "  verifierd migrate --database-url postgres://owner@db/verifierd --grant verifierd_replica",
		Args:    exactly(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flag("grant").Changed && role == "" {
				return errors.New("--grant needs the name of a role")
			}
			if floor != nil && *floor != 0 && *floor < retention.Shortest {
				return errors.New("--retention must be 24h or more, or 0 to keep evidence for ever")
			}
			ctx, out := cmd.Context(), newPrinter(cmd)
			return where.withDatabase(ctx, func(pool *pgxpool.Pool) error {
				step := func(err error, done string) error {
					if err != nil {
						return err
					}
					return out.lines(done)
				}
				err := backup.CheckFinished(ctx, pool)
				if err == nil {
					err = step(postgres.Migrate(ctx, pool), "The schema is up to date.")
				}
				if err == nil && role != "" {
					err = step(postgres.Grant(ctx, pool, role), fmt.Sprintf("Replicas can run as %q, which can neither alter nor delete evidence.", role))
				}
				if err == nil && floor != nil {
					err = step(retention.SetFloor(ctx, pool, *floor), describeFloor(*floor))
				}
				return err
			})
		},
	}
	where.addFlags(cmd)
	cmd.Flags().StringVar(&role, "grant", "", "an existing `ROLE`, to be left with just what a replica needs")
	optionalFlag(cmd, &floor, "retention", "let replicas drop evidence that is older than this `DURATION`, or none if it is 0", time.ParseDuration)
	setting.Verifierd.BindAll(cmd)
	return cmd
}

func describeFloor(floor time.Duration) string {
	if floor == 0 {
		return "Replicas may drop no evidence."
	}
	return fmt.Sprintf("Replicas may drop evidence that is older than %s.", floor)
}
