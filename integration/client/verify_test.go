package client_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

func TestVerifyInspectAndDeposit(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	good := w.request("\x00\xff")
	bad := client.NewRequest(good.Bundle, nil)

	if accept, err := w.Verify(ctx, bad); accept != nil || reasonOf(err) != api.OutputMismatch {
		t.Errorf("verify: %v, %v", accept, err)
	}
	if report, err := w.Inspect(ctx, bad); report != nil || reasonOf(err) != api.OutputMismatch {
		t.Errorf("inspect: %v, %v", report, err)
	}
	if ids, err := w.Deposit(ctx, bad); ids != nil || reasonOf(err) != api.OutputMismatch {
		t.Errorf("deposit: %v, %v", ids, err)
	}
	if !must.Get(w.Inspect(ctx, good)).Valid || must.Get(w.Deposit(ctx, good))[0] != good.Bundle.Chain[0].ID {
		t.Error("an honest chain did not pass")
	}

	named := good
	named.IdempotencyKey = new("job-1")
	first, again := must.Get(w.Verify(ctx, named)), must.Get(w.Verify(ctx, named))
	if first.Repeated || !again.Repeated || first.ID != again.ID || !must.Get(w.Verdict(ctx, first.ID)).Accepted {
		t.Errorf("one key gave %+v and %+v", first, again)
	}
	if _, err := w.Verify(ctx, good); reasonOf(err) != api.NonceReplayed {
		t.Errorf("a replay gave %v", err)
	}
	if _, err := w.Verify(ctx, api.Request{}); statusOf(err) != http.StatusBadRequest {
		t.Errorf("no bundle gave %v", err)
	}
}

func TestRetriesShareOneKey(t *testing.T) {
	w := newWorld(t)
	c, count := w.behind([]fault{loseAnswer, cutAnswer, answerWith(http.StatusServiceUnavailable, "busy")})
	request := w.request("once")
	if accept, err := c.Verify(t.Context(), request); err != nil || !accept.Repeated || count.Load() != 4 {
		t.Fatalf("got %+v, %v after %d requests", accept, err, count.Load())
	}
	if _, err := c.Verify(t.Context(), request); reasonOf(err) != api.NonceReplayed {
		t.Errorf("a second call gave %v", err)
	}
}

func TestRetriesAreBounded(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	busy := func(retryAfter string) []fault {
		return slices.Repeat([]fault{answerWith(http.StatusServiceUnavailable, "", "Retry-After", retryAfter)}, 9)
	}
	for retryAfter, want := range map[string]int64{"0": 2, "3600": 1, "Fri, 01 Jan 2100 00:00:00 GMT": 1} {
		c, count := w.behind(busy(retryAfter), client.WithAttempts(2))
		if _, err := c.Verify(ctx, w.request("x")); statusOf(err) != http.StatusServiceUnavailable || count.Load() != want {
			t.Errorf("Retry-After %s: %v after %d requests", retryAfter, err, count.Load())
		}
	}

	c, count := w.behind(busy("25"))
	brief, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	if _, err := c.Verify(brief, w.request("x")); !errors.Is(err, context.DeadlineExceeded) || count.Load() > 1 {
		t.Errorf("told to wait: %v after %d requests", err, count.Load())
	}

	release := make(chan struct{})
	defer close(release)
	hang := func(http.ResponseWriter, func() *httptest.ResponseRecorder) { <-release }
	c, _ = w.behind([]fault{hang, hang}, client.WithAttempts(2), client.WithTimeout(20*time.Millisecond))
	if _, err := c.Verify(ctx, w.request("x")); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a silent server gave %v", err)
	}
}

func TestATokenIsCreatedOnce(t *testing.T) {
	w := newWorld(t)
	c, count := w.behind([]fault{loseAnswer})
	if _, err := c.CreateToken(t.Context(), api.CreateToken{Name: "billing", Role: api.RoleConsumer}); err == nil || count.Load() != 1 {
		t.Errorf("got %v after %d requests", err, count.Load())
	}
}

func TestOnlyAnAcceptOfTheLeafPasses(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	other := w.request("other")
	for name, answer := range map[string]fault{
		"a page":               answerWith(200, "<html>"),
		"nothing":              answerWith(204, ""),
		"an empty object":      answerWith(200, "{}"),
		"a bare yes":           answerWith(200, `{"accepted": true, "valid": true}`),
		"another's verdict":    answerWith(200, string(w.server.Admin.Do("POST", "/verify", other).Want(200).Body)),
		"another's inspection": answerWith(200, string(w.server.Admin.Do("POST", "/inspect", other).Want(200).Body)),
		"another's deposit":    answerWith(201, string(w.server.Admin.Do("POST", "/receipts", other).Want(201).Body)),
	} {
		c, _ := w.behind(slices.Repeat([]fault{answer}, 5), client.WithAttempts(1))
		request := w.request("mine")
		_, verifyErr := c.Verify(ctx, request)
		_, inspectErr := c.Inspect(ctx, request)
		_, depositErr := c.Deposit(ctx, request)
		_, batchErr := client.Collect(c.VerifyBatch(ctx, []api.Request{request}))
		_, revokeErr := c.RevokeKey(ctx, w.acme.KeyID(), "leaked")
		for i, err := range []error{verifyErr, inspectErr, depositErr, batchErr, revokeErr} {
			if err == nil || reasonOf(err) != "" {
				t.Errorf("%s, call %d: got %v", name, i, err)
			}
		}
	}
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	w := newWorld(t)
	c, count := w.behind([]fault{answerWith(http.StatusTemporaryRedirect, "", "Location", "/verify")})
	if _, err := c.Verify(t.Context(), w.request("x")); statusOf(err) != http.StatusTemporaryRedirect || count.Load() != 1 {
		t.Errorf("got %v after %d requests", err, count.Load())
	}
}

func TestConnectionsAreReused(t *testing.T) {
	const callers, rounds = 16, 10
	w := newWorld(t)
	var opened atomic.Int64
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{ConnectStart: func(string, string) { opened.Add(1) }})
	for range rounds {
		var round sync.WaitGroup
		for range callers {
			round.Go(func() { must.Get(w.Verify(ctx, w.request("x"))) })
		}
		round.Wait()
	}
	if opened.Load() > 3*callers {
		t.Errorf("%d callers opened %d connections", callers, opened.Load())
	}
}

func TestListReadsEveryPage(t *testing.T) {
	w := newWorld(t)
	w.server.Admin.Pin("globex")
	w.server.Admin.Pin("initech")
	var names []string
	for _, deployer := range must.Get(client.Collect(client.List[api.Deployer](t.Context(), w.Client, "/admin/deployers", map[string][]string{"limit": {"1"}}))) {
		names = append(names, deployer.Name)
	}
	if !slices.Equal(names, []string{"initech", "globex", "acme"}) {
		t.Errorf("got %q", names)
	}
	if events := must.Get(client.Collect(w.Events(t.Context()))); events[0].Key.Deployer != "initech" {
		t.Errorf("the newest event is %+v", events[0])
	}
}

func TestOpenRetriesAndStreams(t *testing.T) {
	w := newWorld(t)
	c, _ := w.behind([]fault{loseAnswer})
	body := must.Get(c.Open(t.Context(), "/openapi.yaml", nil))
	defer body.Close()
	if text := string(must.Get(io.ReadAll(body))); text != api.OpenAPI {
		t.Errorf("got %.100s", text)
	}
	if _, err := c.Open(t.Context(), "/nowhere", nil); statusOf(err) != http.StatusNotFound {
		t.Errorf("an unknown route gave %v", err)
	}
}

func TestARetryOfATaskSealedUnderAnotherKeyGetsTheFirstVerdict(t *testing.T) {
	w := newWorld(t)
	task := []byte("Count the crates.")
	parent := must.Get(w.acme.Sign(t.Context(), attest.Statement{System: "planner"}))
	delegate := func() *attest.Delegation {
		return must.Get(w.acme.Delegate(t.Context(), attest.Task{Parent: parent, Deployer: "globex", System: "counter", Output: task}))
	}
	sealedByANewKey := func(delegation *attest.Delegation) api.Request {
		input := must.Get(w.server.Admin.Pin("globex").Seal(t.Context(), delegation, attest.ReceivedTask{Output: task}))
		request := client.NewRequest(input.Bundle(), task)
		request.OutputSalt = new(delegation.Salt())
		request.Expect = &api.Expect{ParentDeployer: new("acme"), Event: new(receipt.EventInput)}
		request.IdempotencyKey = new("job-1")
		return request
	}
	delegation := delegate()
	first := must.Get(w.Verify(t.Context(), sealedByANewKey(delegation)))
	if again := must.Get(w.Verify(t.Context(), sealedByANewKey(delegation))); again.ID != first.ID || !again.Repeated {
		t.Errorf("the retry got %+v", again)
	}

	stale, _ := w.behind([]fault{answerWith(http.StatusOK, string(must.Get(json.Marshal(first.Verdict))), "Idempotent-Replayed", "true")})
	if _, err := stale.Verify(t.Context(), sealedByANewKey(delegate())); err == nil {
		t.Error("the verdict on one task passed for another")
	}
}
