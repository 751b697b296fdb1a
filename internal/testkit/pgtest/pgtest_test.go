package pgtest_test

import (
	"os"
	"testing"

	"github.com/verifierd/verifierd/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func TestPoolsAreMigratedAndPrivate(t *testing.T) {
	for range 2 {
		_, err := pgtest.Pool(t).Exec(t.Context(), `CREATE TABLE mine AS SELECT * FROM schema_migrations`)
		if err != nil {
			t.Fatal(err)
		}
	}
}
