package webhooks

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

// Deliveries lists a webhook's deliveries, newest first. Unless state is empty, it lists only those
// in that state. It leaves out forged rows.
func (d *Dispatcher) Deliveries(ctx context.Context, db postgres.Querier, webhook uuid.UUID, state api.DeliveryState, paging registry.Paging) (page api.Page[api.Delivery], err error) {
	if state != "" && !slices.Contains(api.DeliveryStates(), state) {
		return page, errkind.Invalid.Errorf("state must be one of %q", api.DeliveryStates())
	}
	beforeTime, beforeID, err := parseDeliveryCursor(paging.Cursor)
	if err != nil {
		return page, err
	}
	rows, _ := db.Query(ctx, `
		SELECT id, type, state, created_at, attempts, due_at, last_error, sha256(body), mac FROM webhook_deliveries
		WHERE webhook_id = $1::uuid AND $2::text IN ('', state) AND (created_at, id) < ($3::timestamptz, $4::uuid)
		ORDER BY created_at DESC, id DESC LIMIT $5::integer`,
		postgres.UUID(webhook), string(state), beforeTime, postgres.UUID(beforeID), paging.Limit+1)
	var (
		row             api.Delivery
		dueAt           time.Time
		bodySHA256, mac []byte
		read            int
		last            string
	)
	columns := []any{(*[16]byte)(&row.ID), (*string)(&row.Type), (*string)(&row.State), &row.CreatedAt, &row.Attempts, &dueAt, &row.LastError, &bodySHA256, &mac}
	_, err = pgx.ForEachRow(rows, columns, func() error {
		if read == paging.Limit {
			page.NextCursor = &last
			return nil
		}
		read++
		last = fmt.Sprintf("%d_%s", row.CreatedAt.UnixMicro(), row.ID)
		if !d.Registry.Authentic(mac, rowauth.Delivery, macFields(row.ID, webhook, row.Type, bodySHA256)...) {
			return nil
		}
		delivery := row
		delivery.CreatedAt = row.CreatedAt.UTC()
		if row.State == api.DeliveryPending {
			delivery.NextAttemptAt = new(dueAt.UTC())
		}
		page.Items = append(page.Items, delivery)
		return nil
	})
	if err != nil {
		return page, fmt.Errorf("listing deliveries: %w", err)
	}
	return page, nil
}

// parseDeliveryCursor returns the creation time and id of the previous page's last delivery.
func parseDeliveryCursor(text string) (time.Time, uuid.UUID, error) {
	endOfTime := time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
	if text == "" {
		return endOfTime, uuid.Max, nil
	}
	microsText, idText, _ := strings.Cut(text, "_")
	micros, timeErr := strconv.ParseInt(microsText, 10, 64)
	id, idErr := uuid.Parse(idText)
	if timeErr != nil || idErr != nil || micros < 0 || micros > endOfTime.UnixMicro() {
		return time.Time{}, id, errkind.Invalid.Errorf("cursor is not a next_cursor of this list")
	}
	return time.UnixMicro(micros), id, nil
}

// Resend makes a delivery due now, with the same id and body, and restarts its count of attempts.
// An unknown delivery is an errkind.NotFound error.
func (d *Dispatcher) Resend(ctx context.Context, webhook, delivery uuid.UUID) error {
	return postgres.Transact(ctx, d.Pool, func(tx *postgres.Tx) error {
		db, err := tx.Querier(ctx)
		if err != nil {
			return err
		}
		tag, err := db.Exec(ctx, "UPDATE webhook_deliveries SET state = 'pending', attempts = 0, due_at = now() WHERE id = $1 AND webhook_id = $2",
			postgres.UUID(delivery), postgres.UUID(webhook))
		if err != nil {
			return fmt.Errorf("resending delivery %s: %w", delivery, err)
		}
		if tag.RowsAffected() == 0 {
			return errkind.NotFound.Errorf("webhook %s has no delivery %s", webhook, delivery)
		}
		return nil
	})
}
