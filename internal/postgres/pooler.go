package postgres

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// withPoolerAdvice adds the fix to an error that a pooler causes when it loses track of prepared
// statements. That happens if the URL insists on them, or if the pooler changes under an open pool.
func withPoolerAdvice(err error) error {
	if !hasState(err, "26000", "42P05") { // a prepared statement is missing, or exists already
		return err
	}
	return fmt.Errorf("%w: behind PgBouncer, set max_prepared_statements above 0 (1.21 or later), or put default_query_exec_mode=exec in the database URL", err)
}

// keepsPreparedStatements reports whether a statement that is prepared in one transaction can be
// relied on in the next.
//
// A pooler gives itself away by announcing a process id that is not the server's. One that keeps
// track of prepared statements gives them names of its own. So if a name reaches the server
// unchanged through a pooler, it would stay behind on a connection that other clients share.
func keepsPreparedStatements(ctx context.Context, config *pgx.ConnConfig) (bool, error) {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return false, err
	}
	defer conn.Close(ctx)
	var lost bool
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		name := "verifierd_" + rand.Text()
		_, err := tx.Prepare(ctx, name, `SELECT pg_backend_pid() <> $1::bigint
			AND EXISTS (SELECT FROM pg_prepared_statements WHERE name = $2::text)`)
		if err != nil {
			return err
		}
		if err := tx.QueryRow(ctx, name, int64(conn.PgConn().PID()), name).Scan(&lost); err != nil {
			return err
		}
		return conn.Deallocate(ctx, name)
	})
	if err != nil {
		return false, fmt.Errorf("try a prepared statement: %w", err)
	}
	return !lost, nil
}
