// Package postgres connects to the database, migrates its schema, and runs the durable, pipelined
// transactions that the stores share. It also tells which database errors are worth a retry.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
)

const connectTimeout = 5 * time.Second

// Querier is what a pool, a connection and a transaction have in common.
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
	SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults
}

var errMalformedURL = errors.New("the database URL is malformed: write postgres://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode any / ? # @ % or space in its parts")

// Connect opens a pool and checks that the database answers. The pool holds up
// to maxConns connections, unless the URL sets pool_max_conns or maxConns is 0.
func Connect(ctx context.Context, url string, maxConns int32) (*pgxpool.Pool, error) {
	config, err := poolConfig(strings.TrimSpace(url), maxConns)
	if err != nil {
		return nil, err
	}
	return openPool(ctx, config)
}

func openPool(ctx context.Context, config *pgxpool.Config) (*pgxpool.Pool, error) {
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("connect to PostgreSQL: %w", err)
	}
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		return nil, fmt.Errorf("connect to PostgreSQL: %w", err)
	}
	return pool, nil
}

func poolConfig(dsn string, maxConns int32) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(dsn)
	if err != nil {
		return nil, explainWithoutPassword(dsn)
	}
	// An unescaped / or @ turns the rest of a password into the name of the
	// database or host, which a connection error would print.
	conn := config.ConnConfig
	if strings.Contains(conn.Database, "@") || strings.Contains(conn.Host, "@") && !strings.HasPrefix(conn.Host, "/") {
		return nil, errMalformedURL
	}
	// pgxpool removes its own parameters, so only a plain parse shows whether one was given.
	plain, err := pgconn.ParseConfig(dsn)
	if err != nil {
		return nil, errMalformedURL
	}
	if _, given := plain.RuntimeParams["pool_max_conns"]; !given && maxConns > 0 {
		config.MaxConns = maxConns
	}
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = connectTimeout
	}
	conn.OnNotice = noteCancelledWait
	// PgBouncer accepts this startup parameter and few others. Any other
	// setting belongs in SET LOCAL.
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "verifierd"
	}
	return config, nil
}

// explainWithoutPassword parses the URL again with its secrets removed, since
// pgx quotes the URL and cannot always find the password in a malformed one.
func explainWithoutPassword(dsn string) error {
	u, err := url.Parse(dsn)
	if err != nil || u.Scheme != "postgres" && u.Scheme != "postgresql" || u.Opaque != "" ||
		strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return errMalformedURL
	}
	query := u.Query()
	query.Del("password")
	query.Del("sslpassword")
	u.User, u.RawQuery, u.Fragment = nil, query.Encode(), ""
	if _, err := pgxpool.ParseConfig(u.String()); err != nil {
		return fmt.Errorf("database URL: %w", err)
	}
	return errMalformedURL
}

// UUID returns id as a parameter that pgx can send in every query mode.
func UUID(id [16]byte) pgtype.UUID { return pgtype.UUID{Bytes: id, Valid: true} }
