// Package once makes a request take effect at most once, however often it is sent and whichever
// replicas receive it. The first copy claims a row in the database, and stores its outcome there.
// Later copies wait for that outcome.
package once

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/server/problem"
	"github.com/verifierd/verifierd/receipt"
)

const (
	// timeLimit is how long the first copy may run. It exceeds the limit on a registry change.
	timeLimit = 30 * time.Second
	// pollInterval is how often a later copy looks for the outcome.
	pollInterval = 25 * time.Millisecond
)

// ErrUnknown means that the first copy failed in a way that may have followed its commit.
var ErrUnknown = errkind.Conflict.Errorf("this form was sent before, and whether it took effect is not known: look under Changes before you send it again")

// Do runs act and returns its outcome, which must not be empty. If a request with this key has
// been done within the lifetime, Do returns that outcome instead.
//
// An error that refuses the request frees the key, since nothing was changed. After any other
// error, or a crash, later copies get ErrUnknown.
//
// Cancelling ctx does not stop act, because a browser drops the first request of a double click.
func Do(ctx context.Context, pool *pgxpool.Pool, key receipt.Hash, lifetime time.Duration, act func(context.Context) ([]byte, error)) ([]byte, error) {
	detached, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeLimit)
	defer cancel()
	r := row{pool: pool, key: key[:]}
	for {
		claimed, err := r.claim(detached, lifetime)
		if err != nil {
			return nil, err
		}
		if claimed {
			return r.run(detached, act)
		}
		outcome, err := r.await(ctx)
		if !errors.Is(err, pgx.ErrNoRows) { // Otherwise the first copy was refused.
			return outcome, err
		}
	}
}

// A row is one request's row in console_forms. Its outcome is NULL while the request runs, and
// empty if the request failed.
type row struct {
	pool *pgxpool.Pool
	key  []byte
}

// claim inserts the row, and reports whether it is new. It also deletes expired rows.
func (r row) claim(ctx context.Context, lifetime time.Duration) (bool, error) {
	tag, err := r.pool.Exec(ctx, `WITH expired AS (DELETE FROM console_forms WHERE key IN (
			SELECT key FROM console_forms WHERE expires_at < now() FOR UPDATE SKIP LOCKED))
		INSERT INTO console_forms (key, expires_at) VALUES ($1::bytea, now() + make_interval(secs => $2::float8))
		ON CONFLICT DO NOTHING`, r.key, lifetime.Seconds())
	if err != nil {
		return false, fmt.Errorf("claiming a form: %w", err)
	}
	return tag.RowsAffected() == 1, nil
}

// run ignores a failure to update the row. The caller still needs the outcome, and a row that is
// left unfinished only makes later copies get ErrUnknown.
func (r row) run(ctx context.Context, act func(context.Context) ([]byte, error)) ([]byte, error) {
	outcome, err := act(ctx)
	if refusal, expected := problem.Expected(err); expected && refusal.Status < 500 {
		_, _ = r.pool.Exec(ctx, `DELETE FROM console_forms WHERE key = $1::bytea`, r.key)
		return nil, err
	}
	if err != nil {
		outcome = []byte{}
	}
	_, _ = r.pool.Exec(ctx, `UPDATE console_forms SET outcome = $2::bytea WHERE key = $1::bytea`, r.key, outcome)
	return outcome, err
}

// await returns the row's outcome once it has one, or pgx.ErrNoRows if the row is deleted.
func (r row) await(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	for {
		var outcome []byte
		var finished bool
		err := r.pool.QueryRow(ctx, `SELECT outcome, outcome IS NOT NULL FROM console_forms WHERE key = $1::bytea`, r.key).Scan(&outcome, &finished)
		switch {
		case err == nil && len(outcome) > 0:
			return outcome, nil
		case finished || ctx.Err() != nil:
			return nil, ErrUnknown
		case err != nil:
			return nil, fmt.Errorf("reading a form's outcome: %w", err)
		}
		time.Sleep(pollInterval)
	}
}
