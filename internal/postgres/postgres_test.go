package postgres_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %v, want one that says %q", err, want)
	}
}

func connect(t *testing.T, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := postgres.Connect(t.Context(), url, 7)
	check(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func TestConnectHonoursTheURL(t *testing.T) {
	url := pgtest.URL(t)
	config := connect(t, url+"\r\n").Config()
	if config.MaxConns != 7 || config.ConnConfig.ConnectTimeout == 0 {
		t.Errorf("defaults: %d connections, timeout %v", config.MaxConns, config.ConnConfig.ConnectTimeout)
	}
	config = connect(t, url+"&pool_max_conns=3&default_query_exec_mode=exec&connect_timeout=42").Config()
	conn := config.ConnConfig
	if config.MaxConns != 3 || conn.DefaultQueryExecMode != pgx.QueryExecModeExec || conn.ConnectTimeout != 42*time.Second {
		t.Errorf("got %d connections, mode %v, timeout %v", config.MaxConns, conn.DefaultQueryExecMode, conn.ConnectTimeout)
	}
	if len(conn.RuntimeParams) != 1 || conn.RuntimeParams["application_name"] == "" {
		t.Errorf("PgBouncer may refuse the startup parameters %v", conn.RuntimeParams)
	}
}

func TestErrorsHideThePassword(t *testing.T) {
	for url, want := range map[string]string{
		"postgres://u:secret@h/db?sslmode=maybe":             "sslmode is invalid",
		"postgres://u@h/db?password=secret&pool_max_conns=x": "pool_max_conns",
		"postgres://u:secret/secret@h/db":                    "percent-encode",
		"postgres://u:123/secret@h/db":                       "percent-encode",
		"postgres://u:secret%zz@h/db":                        "percent-encode",
		"postgres://u:secret@h:port/db":                      "malformed",
		"postgres:u:secret@h/db":                             "malformed",
		"mysql://u:secret@h/db":                              "postgres://",
		"host=h password='secret secret":                     "malformed",
	} {
		_, err := postgres.PoolConfig(url, 1)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", url, err)
		}
	}
	_, err := postgres.Connect(t.Context(), fmt.Sprintf("postgres://u:secret@/db?host=%s", t.TempDir()), 1)
	fails(t, err, "connect to PostgreSQL")
	if strings.Contains(err.Error(), "secret") {
		t.Error(err)
	}
}
