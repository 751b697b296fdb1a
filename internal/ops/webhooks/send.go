package webhooks

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

const (
	// attemptTimeout is how long a receiver has to answer.
	attemptTimeout = 10 * time.Second
	// leaseTime is how long other replicas leave a delivery to the one that is attempting it.
	leaseTime = attemptTimeout + 2*time.Second

	// The wait after a failed attempt doubles from firstBackoff to maxBackoff, so maxAttempts
	// take about three days.
	firstBackoff = time.Second
	maxBackoff   = time.Hour
	maxAttempts  = 84

	// maxAnswerBytes bounds how much of an answer's headers, and of its body, is read.
	maxAnswerBytes = 64 << 10
)

func newClient() *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxResponseHeaderBytes = maxAnswerBytes
	return &http.Client{
		Transport:     transport,
		Timeout:       attemptTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// An attempt is a delivery that this replica has leased.
type attempt struct {
	id     uuid.UUID
	kind   api.WebhookEvent
	body   []byte
	number int
}

// startSending sends a webhook's due deliveries one at a time. It stops at a failure, so a
// receiver that is down gets only one attempt for each poll, however many are due.
func (d *Dispatcher) startSending(ctx context.Context, webhook uuid.UUID) {
	d.start(ctx, jobKey{"send", webhook}, func(ctx context.Context) error {
		for {
			if more, err := d.sendNext(ctx, webhook); err != nil || !more {
				return err
			}
		}
	})
}

// sendNext attempts the delivery that has been due the longest, and reports whether to go on.
func (d *Dispatcher) sendNext(ctx context.Context, id uuid.UUID) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout+attemptTimeout)
	defer cancel()
	snapshot, err := d.Registry.Fresh(ctx)
	if err != nil {
		return false, err
	}
	// A restored registry may lack the webhook's deletion, until an admin has confirmed it.
	webhook := snapshot.Webhook(id)
	if webhook == nil || snapshot.AwaitsConfirmation() {
		return false, nil
	}
	leased, err := d.lease(ctx, id)
	if err != nil || leased == nil {
		return false, err
	}
	failure := d.post(ctx, snapshot, webhook, leased)
	return failure == nil, d.record(ctx, webhook, leased, failure)
}

// lease takes the delivery that has been due the longest, or returns nil if none is due. It
// deletes the forged rows that it meets.
func (d *Dispatcher) lease(ctx context.Context, webhook uuid.UUID) (leased *attempt, err error) {
	err = postgres.Transact(ctx, d.Pool, func(tx *postgres.Tx) error {
		for {
			db, err := tx.Querier(ctx)
			if err != nil {
				return err
			}
			var a attempt
			var mac []byte
			err = db.QueryRow(ctx, `
				UPDATE webhook_deliveries SET attempts = least(greatest(attempts, 0), $3::integer) + 1, due_at = now() + make_interval(secs => $2::float8)
				WHERE id = (SELECT id FROM webhook_deliveries WHERE webhook_id = $1::uuid AND state = 'pending' AND due_at <= now()
					ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED)
				RETURNING id, type, body, attempts, mac`, postgres.UUID(webhook), leaseTime.Seconds(), maxAttempts).
				Scan((*[16]byte)(&a.id), (*string)(&a.kind), &a.body, &a.number, &mac)
			if errors.Is(err, pgx.ErrNoRows) {
				return nil
			}
			if err != nil {
				return err
			}
			digest := sha256.Sum256(a.body)
			if d.Registry.Authentic(mac, rowauth.Delivery, macFields(a.id, webhook, a.kind, digest[:])...) {
				leased = &a
				return nil
			}
			tx.Queue("DELETE FROM webhook_deliveries WHERE id = $1", postgres.UUID(a.id))
		}
	})
	if err != nil {
		return nil, fmt.Errorf("leasing a delivery: %w", err)
	}
	return leased, nil
}

// post signs and sends one attempt. Its error holds neither the URL's path nor the answer's body.
func (d *Dispatcher) post(ctx context.Context, snapshot *registry.Snapshot, webhook *registry.Webhook, a *attempt) error {
	signer, err := standardwebhooks.NewWebhookRaw(secretOf(snapshot, webhook.ID))
	if err != nil {
		return err
	}
	now := time.Now()
	signature, err := signer.Sign(a.id.String(), now, a.body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, webhook.URL, bytes.NewReader(a.body))
	if err != nil {
		return withoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "verifierd")
	request.Header.Set(standardwebhooks.HeaderWebhookID, a.id.String())
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	response, err := d.client.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxAnswerBytes) // only so that the connection can be used again
	switch response.StatusCode / 100 {
	case 2:
		return nil
	case 3:
		return fmt.Errorf("the receiver answered %d, and redirects are not followed", response.StatusCode)
	}
	return fmt.Errorf("the receiver answered %d", response.StatusCode)
}

func withoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}

// record stores the outcome of an attempt. A failure is dropped if the delivery has meanwhile been
// resent, or leased by another replica.
func (d *Dispatcher) record(ctx context.Context, webhook *registry.Webhook, a *attempt, failure error) error {
	// An attempt that a shutdown cut short is recorded too, so that another replica need not wait for the lease.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	state := api.DeliveryDelivered
	var wait time.Duration
	var lastError string
	if failure != nil {
		// The error can quote what the receiver sent, which may be any bytes.
		quoted := strconv.Quote(fmt.Sprintf("%.300s", failure))
		lastError = quoted[1 : len(quoted)-1]
		if a.number < maxAttempts {
			state = api.DeliveryPending
			wait = backoff(a.number)
		} else {
			state = api.DeliveryFailed
			d.Log.Error("gave up on a webhook's delivery: repair the receiver, and run `verifierd webhooks resend`",
				"webhook", webhook.ID, "delivery", a.id, "error", lastError)
		}
	}
	d.Telemetry.WebhookAttempt(state)
	err := postgres.Transact(ctx, d.Pool, func(tx *postgres.Tx) error {
		tx.Queue(`UPDATE webhook_deliveries SET state = $2::text, last_error = $3::text, due_at = now() + make_interval(secs => $4::float8)
			WHERE id = $1::uuid AND attempts > 0 AND ($2::text = 'delivered' OR state = 'pending' AND attempts = $5::integer)`,
			postgres.UUID(a.id), string(state), lastError, wait.Seconds(), a.number)
		return nil
	})
	if err != nil {
		return fmt.Errorf("recording an attempt: %w", err)
	}
	return nil
}

// backoff returns how long to wait after a number of failed attempts. It adds up to a tenth at
// random, so that deliveries which failed together are not all repeated together.
func backoff(attempts int) time.Duration {
	wait := min(firstBackoff<<min(attempts-1, 20), maxBackoff)
	return wait + rand.N(wait/10)
}
