package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
)

func TestIsTransient(t *testing.T) {
	ctx := t.Context()
	url := pgtest.URL(t)
	pool := connect(t, url)
	run := func(ctx context.Context, statements ...string) error {
		return postgres.Transact(ctx, pool, func(tx *postgres.Tx) error {
			for _, statement := range statements {
				tx.Queue(statement)
			}
			return nil
		})
	}
	expired, cancel := context.WithDeadline(ctx, time.Unix(0, 0))
	defer cancel()
	closedPool := connect(t, url)
	closedPool.Close()
	conn, err := pool.Acquire(ctx)
	check(t, err)
	defer conn.Release()
	check(t, conn.Conn().PgConn().Conn().Close())
	_, noServer := postgres.Connect(ctx, "postgres://u@/db?host="+t.TempDir(), 1)
	_, noFile := os.Open(t.TempDir() + "/missing")

	for name, test := range map[string]struct {
		err       error
		transient bool
	}{
		"no server":          {noServer, true},
		"closed pool":        {closedPool.Ping(ctx), true},
		"closed socket":      {conn.Ping(ctx), true},
		"closed connection":  {conn.Ping(ctx), true},
		"deadline":           {run(expired), true},
		"terminated":         {run(ctx, "SELECT pg_terminate_backend(pg_backend_pid())"), true},
		"statement timeout":  {run(ctx, "SET LOCAL statement_timeout = 1", "SELECT pg_sleep(60)"), true},
		"read-only":          {run(ctx, "SET TRANSACTION READ ONLY", "CREATE TABLE t ()"), true},
		"deadlock":           {run(ctx, "DO $$ BEGIN RAISE deadlock_detected; END $$"), true},
		"lock not available": {run(ctx, "DO $$ BEGIN RAISE lock_not_available; END $$"), true},
		"full disk":          {run(ctx, "DO $$ BEGIN RAISE disk_full; END $$"), true},
		"syntax":             {run(ctx, "SELEKT"), false},
		"bad value":          {run(ctx, "SELECT 1 / 0"), false},
		"corrupt data":       {run(ctx, "DO $$ BEGIN RAISE data_corrupted; END $$"), false},
		"wrong type":         {pool.QueryRow(ctx, "SELECT 'text'").Scan(new(int)), false},
		"no row":             {pool.QueryRow(ctx, "SELECT WHERE false").Scan(), false},
		"truncated JSON":     {json.Unmarshal([]byte(`{"a":`), new(any)), false},
		"missing file":       {noFile, false},
		"bug":                {errors.New("bug"), false},
	} {
		if test.err == nil {
			t.Errorf("%s: nothing failed", name)
		} else if got := postgres.IsTransient(fmt.Errorf("wrapped: %w", test.err)); got != test.transient {
			t.Errorf("%s: IsTransient(%v) = %t", name, test.err, got)
		}
	}
	if postgres.IsTransient(nil) {
		t.Error("nil is transient")
	}
}
