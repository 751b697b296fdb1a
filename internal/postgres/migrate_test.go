package postgres_test

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
)

const (
	create = "CREATE TABLE steps (n int); INSERT INTO steps VALUES (1)"
	insert = "INSERT INTO steps VALUES (2)"
)

func files(scripts ...string) fstest.MapFS {
	fsys := fstest.MapFS{}
	for i, sql := range scripts {
		fsys[fmt.Sprintf("%04d_step.up.sql", i+1)] = &fstest.MapFile{Data: []byte(sql)}
	}
	return fsys
}

func execute(t *testing.T, pool *pgxpool.Pool, sql string) {
	t.Helper()
	_, err := pool.Exec(t.Context(), sql)
	check(t, err)
}

// atVersion checks the recorded version, and that each step ran once.
func atVersion(t *testing.T, pool *pgxpool.Pool, want int) {
	t.Helper()
	var version, steps int
	check(t, pool.QueryRow(t.Context(), "SELECT (TABLE schema_migrations), count(*) FROM steps").Scan(&version, &steps))
	if version != want || steps != want {
		t.Fatalf("version %d after %d steps, want %d", version, steps, want)
	}
}

func TestSimultaneousStartsMigrateOnce(t *testing.T) {
	for _, mode := range []string{"cache_statement", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			pool := connect(t, pgtest.URL(t)+"&default_transaction_isolation=serializable&default_query_exec_mode="+mode)
			var replicas errgroup.Group
			for range 6 {
				replicas.Go(func() error {
					return postgres.MigrateFrom(t.Context(), pool, files(create+"; SELECT pg_sleep(0.1)", insert))
				})
			}
			check(t, replicas.Wait())
			atVersion(t, pool, 2)
		})
	}
}

func TestFailedMigrationLeavesNoTrace(t *testing.T) {
	for script, want := range map[string]string{
		"SELECT 1/0": "division by zero",
		"SELECT pg_terminate_backend(pg_backend_pid())": "terminating connection",
	} {
		pool := connect(t, pgtest.URL(t))
		check(t, postgres.MigrateFrom(t.Context(), pool, files(create)))
		fails(t, postgres.MigrateFrom(t.Context(), pool, files(create, insert, script)), want)
		atVersion(t, pool, 1)
		check(t, postgres.MigrateFrom(t.Context(), pool, files(create, insert, insert)))
		atVersion(t, pool, 3)
	}
}

func TestRefusesANewerSchema(t *testing.T) {
	pool := connect(t, pgtest.URL(t))
	check(t, postgres.MigrateFrom(t.Context(), pool, files(create, insert)))
	fails(t, postgres.MigrateFrom(t.Context(), pool, files(create)), "version 2, newer than this verifierd knows (1)")
	atVersion(t, pool, 2)
}

func TestCurrentSchemaNeedsOnlyReading(t *testing.T) {
	url, role := pgtest.URL(t), "reader_"+strings.ToLower(rand.Text())
	owner := connect(t, url)
	check(t, postgres.MigrateFrom(t.Context(), owner, files(create)))
	execute(t, owner, "CREATE ROLE "+role+"; GRANT SELECT ON schema_migrations TO "+role)
	defer execute(t, owner, "DROP OWNED BY "+role+"; DROP ROLE "+role)

	reader := connect(t, url+"&role="+role)
	check(t, postgres.MigrateFrom(t.Context(), reader, files(create)))
	fails(t, postgres.MigrateFrom(t.Context(), reader, files(create, insert)), "permission denied")
}

func TestRefusesUnsupportedServers(t *testing.T) {
	fails(t, postgres.CheckSupported(14, "UTF8"), "needs 15 or later")
	check(t, postgres.CheckSupported(15, "UTF8"))

	url := pgtest.URL(t)
	admin := connect(t, url)
	name := admin.Config().ConnConfig.Database
	execute(t, admin, "CREATE DATABASE "+name+"_latin TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'")
	defer execute(t, admin, "DROP DATABASE "+name+"_latin WITH (FORCE)")
	fails(t, postgres.Migrate(t.Context(), connect(t, strings.Replace(url, name, name+"_latin", 1))), "encoding is LATIN1")
}
