package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Tx is a durable transaction whose statements are pipelined. Queue collects them, and they are
// sent together when a result is needed.
type Tx struct {
	conn  *pgxpool.Conn
	batch *pgx.Batch
}

// settings applies to one transaction only, so it also works behind PgBouncer. It ensures that:
//   - the commit is durable whatever the server's default, though a stronger default is kept;
//   - we receive the warning that a commit has not reached the standby;
//   - a replica that is cut off loses its locks, and nobody waits for a lock for ever;
//   - each statement is planned once, and uses its index even if the table was empty then.
const settings = `SELECT
	set_config('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true),
	set_config('client_min_messages', 'warning', true),
	set_config('idle_in_transaction_session_timeout', '5s', true),
	set_config('lock_timeout', '3s', true),
	set_config('enable_seqscan', 'off', true),
	set_config('plan_cache_mode', 'force_generic_plan', true),
	set_config('jit', 'off', true)`

// Transact runs fn in a transaction. If fn returns nil, it sends whatever fn left queued along
// with the commit. If the commit itself fails, the transaction may or may not have been committed.
//
// The isolation level is READ COMMITTED whatever the server's default, so that a statement that
// follows a lock sees what the lock's last holder wrote.
func Transact(ctx context.Context, pool *pgxpool.Pool, fn func(*Tx) error) error {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return fmt.Errorf("acquiring a database connection: %w", err)
	}
	defer conn.Release() // closes a connection that is still in a transaction
	tx := &Tx{conn: conn, batch: &pgx.Batch{}}
	tx.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	tx.Queue(settings)
	err = fn(tx)
	if err == nil {
		err = tx.commit(ctx)
	}
	if err != nil && conn.Conn().PgConn().TxStatus() != 'I' {
		_, _ = conn.Exec(ctx, "ROLLBACK") // this only lets the pool reuse the connection
	}
	return withPoolerAdvice(err)
}

// commit sends the queued statements and COMMIT. It fails unless the commit is durable.
func (tx *Tx) commit(ctx context.Context) error {
	tx.Queue("COMMIT").Exec(func(tag pgconn.CommandTag) error {
		if tag.String() != "COMMIT" {
			return fmt.Errorf("the commit was answered with %s", tag)
		}
		return nil
	})
	notes := tx.conn.Conn().PgConn().CustomData()
	delete(notes, cancelledWait)
	if err := tx.Flush(ctx); err != nil {
		return err
	}
	if notes[cancelledWait] != nil {
		return errNotReplicated
	}
	return nil
}

var errNotReplicated = errors.New("the commit's wait for the synchronous standby was cancelled, so a failover could still lose it")

const cancelledWait = "cancelled wait for the standby"

// noteCancelledWait notes on the connection that a commit's wait for the standby was cancelled.
// PostgreSQL reports such a commit as a success, with a warning that has no code of its own and
// may be translated, so it is recognized by its routine.
func noteCancelledWait(conn *pgconn.PgConn, notice *pgconn.Notice) {
	if notice.Routine == "SyncRepWaitForLSN" {
		conn.CustomData()[cancelledWait] = true
	}
}

// Queue adds a statement, to be sent with the next Flush or the commit.
func (tx *Tx) Queue(sql string, args ...any) *pgx.QueuedQuery { return tx.batch.Queue(sql, args...) }

// Flush sends the queued statements in one round trip, and runs their callbacks.
func (tx *Tx) Flush(ctx context.Context) error {
	batch := tx.batch
	if batch.Len() == 0 {
		return nil
	}
	tx.batch = &pgx.Batch{}
	return tx.conn.SendBatch(ctx, batch).Close()
}

// Querier flushes, and returns the transaction's connection for plain queries.
func (tx *Tx) Querier(ctx context.Context) (Querier, error) { return tx.conn, tx.Flush(ctx) }

// Barrier makes the commit wait for the synchronous standby, even if the transaction wrote nothing
// else. Use it when an answer rests on an earlier commit: if that commit's wait was cancelled, it
// is visible but may not be replicated yet.
func (tx *Tx) Barrier() {
	tx.Queue("INSERT INTO commit_barriers DEFAULT VALUES")
	tx.Queue("DELETE FROM commit_barriers")
}

// CheckCommit commits a write that changes nothing. It fails if the server is read-only or cannot
// write, and waits for the synchronous standby as any commit does.
func CheckCommit(ctx context.Context, pool *pgxpool.Pool) error {
	return Transact(ctx, pool, func(tx *Tx) error {
		tx.Barrier()
		return nil
	})
}

// EvictStalled ends the transactions that hold an advisory lock and have waited for their client
// for longer than age. PostgreSQL's idle timeout does not cover a client that was cut off in the
// middle of a message.
func EvictStalled(ctx context.Context, db Querier, lockKey string, age time.Duration) error {
	_, err := db.Exec(ctx, `
		SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE locktype = 'advisory' AND granted AND classid = 0 AND objid = $1::text::oid
		  AND datname = current_database() AND wait_event_type = 'Client'
		  AND state_change < now() - make_interval(secs => $2::float8)`, lockKey, age.Seconds())
	if err != nil {
		return fmt.Errorf("ending stalled transactions: %w", err)
	}
	return nil
}
