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
	"github.com/verifierd/verifierd/internal/testkit/statetest"
)

// URLVariable names a server to test on. Its role must be a superuser.
const URLVariable = "VERIFIERD_TEST_DATABASE_URL"

const poolSize = 16

// A Starter starts a server, and returns a superuser's URL and a way to stop it.
type Starter func(ctx context.Context) (url string, stop func() error, err error)

var (
	serverURL    = func() (string, error) { return "", errors.New("call pgtest.Main from TestMain") }
	stopServer   = func() error { return nil }
	dropTemplate = func() error { return nil }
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
	code := statetest.Main(m.Run)
	if err := errors.Join(dropTemplate(), stopServer()); err != nil {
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
	return newDatabase(t, "template0")
}

// MigratedURL is like URL, but the database already has the current schema.
func MigratedURL(t testing.TB) string {
	t.Helper()
	template, err := migratedTemplate()
	if err != nil {
		t.Fatalf("prepare the template database: %v", err)
	}
	return newDatabase(t, template)
}

// Pool connects to a new, migrated database, and is closed when the test ends.
func Pool(t testing.TB) *pgxpool.Pool {
	t.Helper()
	pool, err := postgres.Connect(t.Context(), MigratedURL(t), poolSize)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return pool
}

// migratedTemplate runs the migrations once for each test binary. Tests clone
// the result, which is much cheaper than migrating.
var migratedTemplate = sync.OnceValues(func() (string, error) {
	name, url, err := createDatabase("template0")
	if err != nil {
		return "", err
	}
	dropTemplate = func() error { return dropDatabase(name) }
	pool, err := postgres.Connect(context.Background(), url, 1)
	if err != nil {
		return "", err
	}
	defer pool.Close() // PostgreSQL will not clone a database that has a session.
	return name, postgres.Migrate(context.Background(), pool)
})

func newDatabase(t testing.TB, template string) string {
	t.Helper()
	name, url, err := createDatabase(template)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := dropDatabase(name); err != nil {
			t.Error(err)
		}
	})
	return url
}

func createDatabase(template string) (name, databaseURL string, err error) {
	admin, err := serverURL()
	if err != nil {
		return "", "", fmt.Errorf("start PostgreSQL: %w", err)
	}
	u, err := url.Parse(admin)
	if err != nil || u.Scheme == "" {
		return "", "", fmt.Errorf("%s must be a postgres:// URL", URLVariable)
	}
	name = "test_" + strings.ToLower(rand.Text())
	u.Path = "/" + name
	if u.RawQuery == "" {
		u.RawQuery = "application_name=verifierd"
	}
	return name, u.String(), execute("CREATE DATABASE " + name + " TEMPLATE " + template + " ENCODING 'UTF8'")
}

func dropDatabase(name string) error {
	return execute("DROP DATABASE IF EXISTS " + name + " WITH (FORCE)")
}

// execute runs a statement as the superuser. It does not take a test's context,
// which has ended by the time of the test's cleanup.
func execute(sql string) error {
	admin, err := serverURL()
	if err != nil {
		return fmt.Errorf("start PostgreSQL: %w", err)
	}
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, admin)
	if err != nil {
		return fmt.Errorf("connect to PostgreSQL: %w", err)
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, sql); err != nil {
		return fmt.Errorf("%s: %w", sql, err)
	}
	return nil
}
