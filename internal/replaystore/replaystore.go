// Package replaystore keeps nonces, fan-out counts and stream positions.
//
// A transaction first reserves all that its requests might write, then lets
// the predicate decide, and then settles. Reserving locks positions and then
// inserts claims, each in key order, so two transactions never deadlock. The
// unique index does the rest: a claim that another transaction holds makes
// this one wait, and then shows up as stored.
package replaystore

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/verify"
)

// ErrRetry means that state vanished or lapsed while it was being read. The
// transaction must be rolled back, and run again after Reservation.Release.
var ErrRetry = errors.New("replay state expired while it was being read")

// Reservation is the replay state that one transaction has locked.
type Reservation struct {
	state       *verify.State
	claims      []verify.Entry // in key order, each with the value that was offered
	inserted    map[verify.StateKey]struct{}
	idempotency map[verify.StateKey]bool
	lapsed      []verify.StateKey
}

// Reserve queues the statements that lock what the spends need.
func Reserve(tx *postgres.Tx, spends []*verify.Spend) *Reservation {
	r := &Reservation{claims: make([]verify.Entry, 0, 8*len(spends)), idempotency: map[verify.StateKey]bool{}}
	var positions []verify.StateKey
	for _, spend := range spends {
		r.claims = slices.AppendSeq(r.claims, spend.Claims())
		positions = append(positions, spend.Positions()...)
		if key, ok := spend.IdempotencyClaim(); ok {
			r.idempotency[key] = true
		}
	}
	r.state = verify.NewState(len(r.claims))
	if len(spends) > 0 {
		r.lockPositions(tx, positions)
		r.insertClaims(tx)
	}
	return r
}

func (r *Reservation) lockPositions(tx *postgres.Tx, positions []verify.StateKey) {
	if len(positions) == 0 {
		return
	}
	slices.SortFunc(positions, compareKeys)
	keys := keyArray(slices.Compact(positions))
	// An update whose condition is false locks the row without writing it.
	tx.Queue(`INSERT INTO replay_positions (key, expires_at, value) SELECT unnest($1::uuid[]), 'epoch', ''
		ON CONFLICT (key) DO UPDATE SET value = '' WHERE false`, keys)
	tx.Queue("SELECT key, value, false FROM replay_positions WHERE key = ANY($1::uuid[])", keys).Query(r.readStored)
}

func (r *Reservation) insertClaims(tx *postgres.Tx) {
	slices.SortFunc(r.claims, func(a, b verify.Entry) int { return compareKeys(a.Key, b.Key) })
	r.claims = slices.CompactFunc(r.claims, func(a, b verify.Entry) bool { return a.Key == b.Key })
	r.inserted = make(map[verify.StateKey]struct{}, len(r.claims))
	tx.Queue(`WITH inserted AS (
			INSERT INTO replay_claims (key, expires_at, value) `+selectEntries+` ON CONFLICT DO NOTHING RETURNING key)
		SELECT string_agg(uuid_send(key), '') FROM inserted`, entryArrays(r.claims)...,
	).QueryRow(func(row pgx.Row) error {
		var keys []byte
		err := row.Scan(&keys)
		for key := range slices.Chunk(keys, len(verify.StateKey{})) {
			r.inserted[verify.StateKey(key)] = struct{}{}
		}
		return err
	})
	// Read after the insert: otherwise a prune could come between the two, and let a replay in.
	tx.Queue("SELECT pruned_before, restored_at FROM replay_bounds WHERE only_row").QueryRow(func(row pgx.Row) error {
		var restored pgtype.Timestamptz
		err := row.Scan(&r.state.Floor, &restored)
		r.state.RestoredAt = restored.Time
		return err
	})
}

// Load returns the state, which stays true until the transaction ends.
func (r *Reservation) Load(ctx context.Context, tx *postgres.Tx) (*verify.State, error) {
	if err := tx.Flush(ctx); err != nil || len(r.inserted) == len(r.claims) {
		return r.state, err
	}
	var held []verify.StateKey
	for _, claim := range r.claims {
		if _, ours := r.inserted[claim.Key]; !ours {
			held = append(held, claim.Key)
		}
	}
	// In the insert's own statement, this would miss a row that was committed while it waited.
	tx.Queue("SELECT key, value, expires_at <= now() FROM replay_claims WHERE key = ANY($1::uuid[])", keyArray(held)).Query(r.readStored)
	if err := tx.Flush(ctx); err != nil {
		return nil, err
	}
	if len(r.lapsed) > 0 || slices.ContainsFunc(held, func(key verify.StateKey) bool { return r.state.Stored[key] == "" }) {
		return nil, ErrRetry
	}
	return r.state, nil
}

func (r *Reservation) readStored(rows pgx.Rows) error {
	var (
		key     pgtype.UUID
		value   []byte
		expired bool
	)
	_, err := pgx.ForEachRow(rows, []any{&key, &value, &expired}, func() error {
		r.state.Stored[key.Bytes] = string(value)
		if expired && r.idempotency[key.Bytes] {
			r.lapsed = append(r.lapsed, key.Bytes)
		}
		return nil
	})
	return err
}

// Release frees the lapsed idempotency keys that caused ErrRetry. It runs
// outside the transaction, where it would take locks out of order.
func (r *Reservation) Release(ctx context.Context, db postgres.Querier) error {
	for _, key := range r.lapsed {
		if _, err := db.Exec(ctx, "DELETE FROM replay_claims WHERE key = $1 AND expires_at <= now()", postgres.UUID(key)); err != nil {
			return err
		}
	}
	return nil
}

// Settle queues the statements that keep what accepts wrote, and give back the rest.
func (r *Reservation) Settle(tx *postgres.Tx) {
	var (
		unspent   []verify.StateKey
		corrected []verify.Entry // where another request than the one that offered the value won
	)
	for _, offered := range r.claims {
		if _, ours := r.inserted[offered.Key]; !ours {
			continue
		}
		if spent, ok := r.state.Claims[offered.Key]; !ok {
			unspent = append(unspent, offered.Key)
		} else if spent.Value != offered.Value || !spent.ExpiresAt.Equal(offered.ExpiresAt) {
			corrected = append(corrected, spent)
		}
	}
	if len(unspent) > 0 {
		tx.Queue("DELETE FROM replay_claims WHERE key = ANY($1::uuid[])", keyArray(unspent))
	}
	overwrite(tx, "replay_claims", corrected)
	overwrite(tx, "replay_positions", slices.Collect(maps.Values(r.state.Positions)))
}

func overwrite(tx *postgres.Tx, table string, entries []verify.Entry) {
	if len(entries) > 0 {
		tx.Queue("INSERT INTO "+table+" (key, expires_at, value) "+selectEntries+
			" ON CONFLICT (key) DO UPDATE SET expires_at = excluded.expires_at, value = excluded.value", entryArrays(entries)...)
	}
}

const selectEntries = "SELECT unnest($1::uuid[]), unnest($2::timestamptz[]), unnest($3::bytea[])"

func entryArrays(entries []verify.Entry) []any {
	keys, expiries, values := make([]pgtype.UUID, len(entries)), make([]time.Time, len(entries)), make([][]byte, len(entries))
	for i, entry := range entries {
		// Rounded up, so that state outlives its receipt although the database keeps only microseconds.
		expiry := entry.ExpiresAt.Add(time.Microsecond - 1).Truncate(time.Microsecond)
		keys[i], expiries[i], values[i] = postgres.UUID(entry.Key), expiry, []byte(entry.Value)
	}
	return []any{keys, expiries, values}
}

func keyArray(keys []verify.StateKey) []pgtype.UUID {
	array := make([]pgtype.UUID, len(keys))
	for i, key := range keys {
		array[i] = postgres.UUID(key)
	}
	return array
}

func compareKeys(a, b verify.StateKey) int { return bytes.Compare(a[:], b[:]) }
