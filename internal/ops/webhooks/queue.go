package webhooks

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

// keepFor is how long a delivery can be listed and resent after its last attempt.
const keepFor = 30 * 24 * time.Hour

// A message is an event for one webhook, before it is queued.
type message struct {
	id, webhook uuid.UUID
	kind        api.WebhookEvent
	at          time.Time
	data        any
}

func (m *message) body() ([]byte, error) {
	data, err := json.Marshal(m.data)
	if err != nil {
		return nil, fmt.Errorf("encoding a %s event: %w", m.kind, err)
	}
	return json.Marshal(api.WebhookMessage{Type: m.kind, Timestamp: m.at.UTC(), Data: data})
}

// macFields lists what a delivery's MAC covers. It has the body's digest, so that a listing can
// check the MAC without reading the body.
func macFields(id, webhook uuid.UUID, kind api.WebhookEvent, bodySHA256 []byte) [][]byte {
	return [][]byte{id[:], webhook[:], []byte(kind), bodySHA256}
}

// enqueue queues the insertion of a delivery for each message whose id is new.
func enqueue(tx *postgres.Tx, key rowauth.Key, messages []message) error {
	for _, m := range messages {
		body, err := m.body()
		if err != nil {
			return err
		}
		digest := sha256.Sum256(body)
		tx.Queue("INSERT INTO webhook_deliveries (id, webhook_id, type, body, mac) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
			postgres.UUID(m.id), postgres.UUID(m.webhook), string(m.kind), body, key.MAC(rowauth.Delivery, macFields(m.id, m.webhook, m.kind, digest[:])...))
	}
	return nil
}

// Raise durably queues an alert for each webhook that subscribes to it. data becomes the JSON of
// the message's data.
//
// occurrence tells one alert of this kind from another. Repeating it, on any replica, sends
// nothing more for as long as the first delivery is kept, so a caller may raise an alert whenever
// it sees the cause.
func (d *Dispatcher) Raise(ctx context.Context, kind api.WebhookEvent, occurrence string, data any) error {
	return d.raise(ctx, kind, "", occurrence, data)
}

// raise is Raise for an alert that may be about one consumer's verdicts.
func (d *Dispatcher) raise(ctx context.Context, kind api.WebhookEvent, consumer, occurrence string, data any) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	snapshot, err := d.Registry.Fresh(ctx)
	if err != nil {
		return err
	}
	key := snapshot.RowKeys().Current()
	var messages []message
	for _, webhook := range snapshot.AllWebhooks() {
		if webhook.Wants(kind, consumer) {
			// The id is keyed, so that nobody can take it in advance with a forged row.
			id := uuid.NewSHA1(webhook.ID, key.MAC(alertIDPurpose, []byte(kind), []byte(occurrence)))
			messages = append(messages, message{id: id, webhook: webhook.ID, kind: kind, at: time.Now(), data: data})
		}
	}
	if len(messages) == 0 {
		return nil
	}
	if err := postgres.Transact(ctx, d.Pool, func(tx *postgres.Tx) error { return enqueue(tx, key, messages) }); err != nil {
		return fmt.Errorf("queueing a %s event: %w", kind, err)
	}
	return nil
}

// A backlog is the work that waits for one webhook.
type backlog struct {
	// A cursor that is not stored yet is at version 0.
	events, recalls cursor
	due             bool
}

// readBacklogs returns a backlog for each webhook, in order.
func readBacklogs(ctx context.Context, pool *pgxpool.Pool, webhooks []*registry.Webhook) (backlogs []backlog, err error) {
	err = postgres.Transact(ctx, pool, func(tx *postgres.Tx) error {
		tx.Queue(`
			SELECT coalesce(events.next_version, 0), coalesce(recalls.next_version, 0), recalls.recalled_to,
				(SELECT min(due_at) FROM webhook_deliveries d WHERE d.webhook_id = wanted.id AND state = 'pending') <= now() IS TRUE
			FROM unnest($1::uuid[]) WITH ORDINALITY AS wanted (id, position)
				LEFT JOIN webhook_cursors events ON events.webhook_id = wanted.id AND NOT events.for_recalls
				LEFT JOIN webhook_cursors recalls ON recalls.webhook_id = wanted.id AND recalls.for_recalls
			ORDER BY position`, idsOf(webhooks)).Query(func(rows pgx.Rows) error {
			backlogs, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (b backlog, err error) {
				var recalledTo pgtype.UUID
				err = row.Scan(&b.events.nextVersion, &b.recalls.nextVersion, &recalledTo, &b.due)
				b.recalls.forRecalls = true
				b.recalls.recalledTo = recalledTo.Bytes
				return b, err
			})
			return err
		})
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("reading the webhooks' backlogs: %w", err)
	}
	return backlogs, nil
}

func idsOf(webhooks []*registry.Webhook) []pgtype.UUID {
	ids := make([]pgtype.UUID, len(webhooks))
	for i, webhook := range webhooks {
		ids[i] = postgres.UUID(webhook.ID)
	}
	return ids
}

// moveCursor moves a webhook's cursor, and reports whether it did. It does not if another replica
// has moved it first. Nor does it if a failover has lost the snapshot's newest event, since the
// cursor would then pass over the events that take the lost versions.
func moveCursor(ctx context.Context, tx *postgres.Tx, snapshot *registry.Snapshot, webhook uuid.UUID, from, to cursor) (moved bool, err error) {
	db, err := tx.Querier(ctx)
	if err != nil {
		return false, err
	}
	tag, err := db.Exec(ctx, `
		INSERT INTO webhook_cursors AS stored (webhook_id, for_recalls, next_version, recalled_to)
		SELECT $1::uuid, $8::boolean, $2::bigint, $3::uuid FROM registry_events WHERE version = $6::bigint AND id = $7::uuid
		ON CONFLICT (webhook_id, for_recalls) DO UPDATE SET next_version = excluded.next_version, recalled_to = excluded.recalled_to
		WHERE stored.next_version = $4::bigint AND stored.recalled_to = $5::uuid`,
		postgres.UUID(webhook), to.nextVersion, postgres.UUID(to.recalledTo), from.nextVersion, postgres.UUID(from.recalledTo),
		snapshot.Version, postgres.UUID(snapshot.Epoch), from.forRecalls)
	if err != nil {
		return false, fmt.Errorf("moving a webhook's cursor: %w", err)
	}
	return tag.RowsAffected() == 1, nil
}

// tidy deletes old deliveries. It also brings forward the attempts that were scheduled while the
// database's clock was ahead, which would otherwise wait until it got there again.
func (d *Dispatcher) tidy(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	snapshot, err := d.Registry.Fresh(ctx)
	if err != nil {
		return err
	}
	return postgres.Transact(ctx, d.Pool, func(tx *postgres.Tx) error {
		tx.Queue(`DELETE FROM webhook_deliveries WHERE id = ANY (ARRAY(
			SELECT id FROM webhook_deliveries WHERE due_at < now() - make_interval(secs => $1::float8)
				AND (state <> 'pending' OR webhook_id <> ALL ($2::uuid[])) LIMIT 10000 FOR UPDATE SKIP LOCKED))`,
			keepFor.Seconds(), idsOf(snapshot.AllWebhooks()))
		tx.Queue("UPDATE webhook_deliveries SET due_at = now() WHERE due_at > now() + make_interval(secs => $1::float8)", 2*maxBackoff.Seconds())
		return nil
	})
}

// OldestPendingSeconds returns the age of the oldest delivery that is still pending, or 0 if there is none.
func (d *Dispatcher) OldestPendingSeconds(ctx context.Context, db postgres.Querier) (age int64, err error) {
	err = db.QueryRow(ctx, `SELECT coalesce(extract(epoch FROM now() - min(created_at)), 0)::bigint
		FROM webhook_deliveries WHERE state = 'pending' AND webhook_id = ANY ($1::uuid[])`, idsOf(d.Registry.Cached().AllWebhooks())).Scan(&age)
	if err != nil {
		return 0, fmt.Errorf("finding the oldest pending delivery: %w", err)
	}
	return age, nil
}
