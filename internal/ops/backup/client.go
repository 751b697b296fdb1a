package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
)

// clientCommand prepares one of PostgreSQL's programs to connect to the pool's database.
func clientCommand(ctx context.Context, pool *pgxpool.Pool, program string, args ...string) (*exec.Cmd, error) {
	target, err := forLibpq(pool.Config().ConnString())
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, program, append([]string{"--no-password", "--dbname=" + target}, args...)...)
	cmd.Env = append(os.Environ(), "PGPASSWORD="+pool.Config().ConnConfig.Password)
	return cmd, nil
}

// run runs a program. If that fails, the error quotes its standard error.
func run(cmd *exec.Cmd) error {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s failed (%w)\n%s", filepath.Base(cmd.Path), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}

// forLibpq returns a database URL for PostgreSQL's own programs. It removes the parameters that
// only pgx understands. It also removes passwords, because other users can read a command line.
func forLibpq(connection string) (string, error) {
	u, err := url.Parse(connection)
	if err != nil || !strings.HasPrefix(u.Scheme, "postgres") {
		return "", errors.New("give the database as a URL: postgres://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	if u.User != nil {
		u.User = url.User(u.User.Username())
	}
	u.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(u.RawQuery, "&"), func(parameter string) bool {
		name, _, _ := strings.Cut(parameter, "=")
		name, _ = url.QueryUnescape(name)
		return strings.HasPrefix(name, "pool_") || strings.HasSuffix(name, "password") ||
			strings.HasSuffix(name, "_cache_capacity") || name == "default_query_exec_mode"
	}), "&")
	return u.String(), nil
}
