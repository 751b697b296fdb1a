// Package pgtest gives each test a database of its own on a real PostgreSQL:
// the one at VERIFIERD_TEST_DATABASE_URL if that is set, else an embedded one.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/postgres/embedded"
)

// URLVariable names a server to test on. Its role must be a superuser.
const URLVariable = "VERIFIERD_TEST_DATABASE_URL"

const poolSize = 16

// A Starter starts a server, and returns a superuser's URL and a way to stop it.
type Starter func(ctx context.Context) (url string, stop func() error, err error)

var (
	serverURL  = func() (string, error) { return "", errors.New("call pgtest.Main from TestMain") }
	stopServer = func() error { return nil }
)

// Main runs the tests, and stops the server if one of them needed it. Use it as
//
//	func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }
func Main(m *testing.M) int { return MainWith(m, Embedded) }

// MainWith is Main on a server that start provides.
func MainWith(m *testing.M, start Starter) int {
	serverURL = sync.OnceValues(func() (string, error) {
		if given := os.Getenv(URLVariable); given != "" {
			return given, nil
		}
		url, stop, err := start(context.Background())
		if err == nil {
			stopServer = stop
		}
		return url, err
	})
	code := m.Run()
	if err := stopServer(); err != nil {
		fmt.Fprintln(os.Stderr, "pgtest:", err)
		return 1
	}
	return code
}

// Embedded starts an embedded server in a temporary directory.
func Embedded(ctx context.Context) (string, func() error, error) {
	dir, err := os.MkdirTemp("", "pgtest-")
	if err != nil {
		return "", nil, err
	}
	server, err := embedded.Start(ctx, dir, slog.New(slog.DiscardHandler))
	if err != nil {
		return "", nil, errors.Join(err, os.RemoveAll(dir))
	}
	return server.URL(), func() error { return errors.Join(server.Stop(), os.RemoveAll(dir)) }, nil
}

// URL names a new, empty database that is dropped when the test ends. It always
// has a query, so more parameters can be appended with "&".
func URL(t testing.TB) string {
	t.Helper()
	admin, err := serverURL()
	if err != nil {
		t.Fatalf("start PostgreSQL: %v", err)
	}
	u, err := url.Parse(admin)
	if err != nil || u.Scheme == "" {
		t.Fatalf("%s must be a postgres:// URL", URLVariable)
	}
	name := "test_" + strings.ToLower(rand.Text())
	execute(t, admin, "CREATE DATABASE "+name+" TEMPLATE template0 ENCODING 'UTF8'")
	t.Cleanup(func() { execute(t, admin, "DROP DATABASE IF EXISTS "+name+" WITH (FORCE)") })
	u.Path = "/" + name
	if u.RawQuery == "" {
		u.RawQuery = "application_name=verifierd"
	}
	return u.String()
}

// Pool connects to a new, migrated database, and is closed when the test ends.
func Pool(t testing.TB) *pgxpool.Pool {
	t.Helper()
	pool, err := postgres.Connect(t.Context(), URL(t), poolSize)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	if err := postgres.Migrate(t.Context(), pool); err != nil {
		t.Fatal(err)
	}
	return pool
}

func execute(t testing.TB, url, sql string) {
	t.Helper()
	ctx := context.Background() // the test's own has ended by cleanup
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, sql); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
}
