package postgres_test

import (
	"io/fs"
	"testing"
	"testing/fstest"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/migrations"
)

func TestAnUpgradeKeepsEveryFloorThatMayHaveBeenChosen(t *testing.T) {
	released := fstest.MapFS{}
	for _, name := range must.Get(fs.Glob(migrations.Files, "000[1-8]_*.sql")) {
		released[name] = &fstest.MapFile{Data: must.Get(fs.ReadFile(migrations.Files, name))}
	}
	for _, c := range []struct {
		name, before string
		wantExplicit bool
	}{
		{"never set", "GRANT SELECT ON retention_floor TO PUBLIC", false},
		{"never set, and frozen", "VACUUM (FULL, FREEZE) retention_floor", false},
		{"a floor", "UPDATE retention_floor SET keep_for = '90 days'", true},
		{"a hold", "UPDATE retention_floor SET keep_for = NULL", true},
		{"loaded from a dump", "UPDATE replay_bounds SET home = '{1,2}'", true},
		{"restored before", "INSERT INTO log_identity (restores, verifier_key) VALUES (1, 'key')", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			pool := connect(t, pgtest.URL(t))
			check(t, postgres.MigrateFrom(t.Context(), pool, released))
			execute(t, pool, c.before)
			check(t, postgres.Migrate(t.Context(), pool))
			var explicit bool
			check(t, pool.QueryRow(t.Context(), "SELECT explicit FROM retention_floor").Scan(&explicit))
			if explicit != c.wantExplicit {
				t.Errorf("explicit is %v", explicit)
			}
		})
	}
}
