// Package webhooktest receives a verifier's webhooks on loopback, for tests.
package webhooktest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

// hangTimeout only keeps a broken test from hanging, so it allows for a busy machine.
const hangTimeout = 2 * time.Minute

// A Receiver is the far end of one webhook. It fails the test if a request has a bad signature.
type Receiver struct {
	api.NewWebhook

	t        testing.TB
	mu       sync.Mutex
	handler  http.HandlerFunc
	attempts []Attempt
}

// An Attempt is one request, however it was answered.
type Attempt struct {
	api.WebhookMessage
	ID string
	At time.Time
}

// Subscribe starts a receiver, and has an admin create its webhook. An empty consumer means every consumer.
func Subscribe(admin *servertest.Caller, consumer string, events ...api.WebhookEvent) *Receiver {
	admin.T.Helper()
	r := &Receiver{t: admin.T}
	server := httptest.NewServer(http.HandlerFunc(r.serve))
	admin.T.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	create := api.CreateWebhook{URL: server.URL + "/secret-path", Events: events}
	if consumer != "" {
		create.Consumer = &consumer
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.NewWebhook = servertest.Decode[api.NewWebhook](admin.Do("POST", "/admin/webhooks", create), http.StatusCreated)
	return r
}

// Path returns the webhook's path in the verifier's API.
func (r *Receiver) Path() string { return "/admin/webhooks/" + r.ID.String() }

// Answer sets how later requests are answered. With nil, they get 200.
func (r *Receiver) Answer(handler http.HandlerFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.handler = handler
}

// Hang is a handler that never answers.
func Hang(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() }

func (r *Receiver) serve(w http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return // the replica has gone
	}
	attempt := Attempt{ID: request.Header.Get("webhook-id"), At: time.Now()}
	r.mu.Lock()
	if err := must.Get(standardwebhooks.NewWebhook(r.Secret)).Verify(body, request.Header); err != nil {
		r.t.Errorf("a delivery's signature: %v", err)
	}
	if err := json.Unmarshal(body, &attempt.WebhookMessage, json.RejectUnknownMembers(true)); err != nil {
		r.t.Errorf("a delivery's body: %v", err)
	}
	r.attempts = append(r.attempts, attempt)
	handler := r.handler
	r.mu.Unlock()
	if handler != nil {
		handler(w, request)
	}
}

// Attempts returns the requests so far, oldest first.
func (r *Receiver) Attempts() []Attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.attempts[:len(r.attempts):len(r.attempts)]
}

// Await waits for at least count requests, and returns all so far.
func (r *Receiver) Await(count int) []Attempt {
	r.t.Helper()
	Eventually(r.t, "deliveries", func() bool { return len(r.Attempts()) >= count })
	return r.Attempts()
}

// Data returns the data of each message of one type so far. Like a real receiver, it ignores a
// repeated id.
func Data[T any](r *Receiver, kind api.WebhookEvent) (all []T) {
	r.t.Helper()
	seen := map[string]bool{}
	for _, attempt := range r.Attempts() {
		if attempt.Type != kind || seen[attempt.ID] {
			continue
		}
		seen[attempt.ID] = true
		var data T
		if err := json.Unmarshal(attempt.Data, &data, json.RejectUnknownMembers(true)); err != nil {
			r.t.Fatalf("the data of %s: %v", kind, err)
		}
		all = append(all, data)
	}
	return all
}

// Recalled returns the ids of the verdicts that have been recalled so far.
func (r *Receiver) Recalled() (ids []uuid.UUID) {
	r.t.Helper()
	for _, recall := range Data[api.Recall](r, api.VerdictsRecalledEvent) {
		ids = append(ids, recall.VerdictIDs...)
	}
	return ids
}

// Eventually polls until a condition holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(hangTimeout); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
