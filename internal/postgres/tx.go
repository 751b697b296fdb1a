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

// Tx is a durable transaction whose statements are pipelined: they are queued,
// and travel together when someone needs an answer.
type Tx struct {
	conn  *pgxpool.Conn
	batch *pgx.Batch
}

// settings holds for one transaction, and so also behind PgBouncer.
//   - The commit is durable whatever the server's default; a stronger default stands.
//   - The warning that it is not on the standby reaches us.
//   - A replica that is cut off does not keep its locks, nor does anyone wait for them without end.
//   - A plan that was cached while a table was empty must still use its index, and none is made twice.
const settings = `SELECT
	set_config('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true),
	set_config('client_min_messages', 'warning', true),
	set_config('idle_in_transaction_session_timeout', '5s', true),
	set_config('lock_timeout', '3s', true),
	set_config('enable_seqscan', 'off', true),
	set_config('plan_cache_mode', 'force_generic_plan', true),
	set_config('jit', 'off', true)`

// Transact runs fn in a transaction, and commits along with whatever fn left
// queued. It is READ COMMITTED whatever the default, so that a statement after
// a lock sees what the lock's last holder wrote. After an error from the
// commit itself, it may or may not have landed.
func Transact(ctx context.Context, pool *pgxpool.Pool, fn func(*Tx) error) error {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release() // closes a connection that is still in a transaction
	tx := &Tx{conn: conn, batch: &pgx.Batch{}}
	tx.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	tx.Queue(settings)
	if err = fn(tx); err == nil {
		tx.Queue("COMMIT").Exec(func(tag pgconn.CommandTag) error {
			if tag.String() != "COMMIT" {
				return fmt.Errorf("the commit was answered with %s", tag)
			}
			return nil
		})
		marks := conn.Conn().PgConn().CustomData()
		delete(marks, cancelledWait)
		if err = tx.Flush(ctx); err == nil && marks[cancelledWait] != nil {
			err = errNotReplicated
		}
	}
	if err != nil && conn.Conn().PgConn().TxStatus() != 'I' {
		_, _ = conn.Exec(ctx, "ROLLBACK") // only to keep the connection
	}
	return err
}

var errNotReplicated = errors.New("the commit's wait for the synchronous standby was cancelled, so a failover could still lose it")

const cancelledWait = "cancelled wait for the standby"

// noteCancelledWait marks the connection. PostgreSQL reports such a commit as a
// success, with a warning that has no code of its own and may be translated.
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

// Barrier makes the commit wait for the synchronous standby even if the
// transaction wrote nothing else. An answer that rests on an earlier commit
// needs that: one cancelled during its wait is visible, but not yet replicated.
func (tx *Tx) Barrier() {
	tx.Queue("INSERT INTO commit_barriers DEFAULT VALUES")
	tx.Queue("DELETE FROM commit_barriers")
}

// EvictStalled ends transactions that hold an advisory lock and have waited for
// their replica for longer than age. The idle timeout misses one cut off in mid-message.
func EvictStalled(ctx context.Context, db Querier, lockKey string, age time.Duration) error {
	_, err := db.Exec(ctx, `
		SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE locktype = 'advisory' AND granted AND classid = 0 AND objid = $1::text::oid
		  AND datname = current_database() AND wait_event_type = 'Client'
		  AND state_change < now() - make_interval(secs => $2::float8)`, lockKey, age.Seconds())
	return err
}
