package client_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

func TestRequire(t *testing.T) {
	w := newWorld(t)
	policy := client.Policy{Expect: api.Expect{RootDeployer: new("acme")}, MaxBytes: 4096}
	post := func(c *client.Client, body string) (answer *httptest.ResponseRecorder, ran bool) {
		answer = httptest.NewRecorder()
		request := httptest.NewRequest("POST", "/", io.NopCloser(strings.NewReader(body)))
		request.Header.Set("Idempotency-Key", "the sender's")
		c.Require(policy)(http.HandlerFunc(func(to http.ResponseWriter, r *http.Request) {
			ran = true
			if accept := client.AcceptFrom(r.Context()); !accept.Accepted || r.Header.Get("Idempotency-Key") != accept.ID.String() {
				t.Errorf("the handler got %+v and %v", accept, r.Header)
			}
			_, _ = io.Copy(to, r.Body)
		})).ServeHTTP(answer, request)
		return answer, ran
	}
	refused := func(c *client.Client, body string, status int, detail string) {
		t.Helper()
		if answer, ran := post(c, body); ran || answer.Code != status || !strings.Contains(answer.Body.String(), detail) || strings.Contains(answer.Body.String(), "acme") {
			t.Errorf("ran %v, and answered %d %s", ran, answer.Code, answer.Body)
		}
	}
	message := func(signer *attest.Signer, segment *attest.Segment) func(rest string) string {
		chain := must.Get(signer.Sign(t.Context(), attest.Statement{System: "writer", Output: []byte("pay\r\n"), Segment: segment}))
		return func(rest string) string {
			return fmt.Sprintf(`{"bundle": %s, %s}`, must.Get(chain.MarshalJSON()), rest)
		}
	}
	const output = `"output": "pay\r\n"`
	honest := message(w.acme, nil)
	down, _ := w.behind([]fault{answerWith(http.StatusUnauthorized, "")})

	refused(w.Client, honest(`"output": "pay more"`), 422, "output_mismatch")
	refused(w.Client, message(w.server.Admin.Pin("globex"), nil)(output), 422, "expectation_failed")
	refused(w.Client, honest(output+`, "expect": {}`), 400, "unknown member")
	refused(w.Client, honest(output+`, "idempotency_key": "k"`), 400, "unknown member")
	refused(w.Client, honest(output+`, "retain": true`), 400, "unknown member")
	refused(w.Client, honest(output+`, "at": "2020-01-01T00:00:00Z"`), 400, "unknown member")
	refused(w.Client, honest(output+`, "output_base64": "ZXZpbA=="`), 400, "one of output")
	refused(w.Client, honest(`"output": null`), 400, "one of output")
	refused(w.Client, honest(output)+strings.Repeat(" ", 4096), 413, "at most 4096")
	refused(w.Client, message(w.acme, &attest.Segment{})(output), 400, "one segment")
	refused(w.Client, "", 400, "nothing")
	refused(down, honest(output), 503, "not acted on")

	if answer, _ := post(w.Client, honest(output)); answer.Code != 200 || answer.Body.String() != "pay\r\n" {
		t.Errorf("an honest message got %d %q", answer.Code, answer.Body)
	}
	refused(w.Client, honest(output), 422, "nonce_replayed")
}

func TestAMessageCarriesItsSalt(t *testing.T) {
	w := newWorld(t)
	input := must.Get(w.acme.Sign(t.Context(), attest.Statement{System: "desk", Output: []byte("May I?"), Event: &receipt.Event{Type: receipt.EventInput}}))
	text := fmt.Appendf(nil, `{"bundle": %s, "output": "May I?", "output_salt": %q}`, must.Get(input.MarshalJSON()), input.OutputSalt())
	policy := client.Policy{Expect: api.Expect{Event: new(receipt.EventInput)}, Retain: true}
	request := policy.Request(must.Get(client.ParseMessage(text)))
	must.Get(w.Deposit(t.Context(), request))

	unsalted := request
	unsalted.OutputSalt = nil
	if _, err := w.Verify(t.Context(), unsalted); reasonOf(err) != api.OutputMismatch {
		t.Errorf("without the salt, got %v", err)
	}
	must.Get(w.Verify(t.Context(), request))
	if replay := must.Get(w.Replay(t.Context(), input.Leaf().ID)); *replay.OutputSalt != *input.OutputSalt() {
		t.Errorf("the replay has the salt %v", replay.OutputSalt)
	}
}

func TestAFailedSearchDoesNotRepeatItsSalt(t *testing.T) {
	c, _ := newWorld(t).behind([]fault{loseAnswer}, client.WithAttempts(1))
	salt := receipt.NewSalt().String()
	_, err := client.Collect(c.Verdicts(t.Context(), url.Values{"output_salt": {salt}}))
	if err == nil || strings.Contains(err.Error(), salt) {
		t.Errorf("got %v", err)
	}
}

func TestTheHandlerGetsTheSignedBytesOfAJSONOutput(t *testing.T) {
	w := newWorld(t)
	const signed = `{"amount":100,"to":"é"}`
	bundle := must.Get(must.Get(w.acme.Sign(t.Context(), attest.Statement{System: "desk", Output: []byte(signed)})).MarshalJSON())
	echo := w.Require(client.Policy{})(http.HandlerFunc(func(to http.ResponseWriter, r *http.Request) { _, _ = io.Copy(to, r.Body) }))
	post := func(output string) *httptest.ResponseRecorder {
		answer := httptest.NewRecorder()
		echo.ServeHTTP(answer, httptest.NewRequest("POST", "/", strings.NewReader(fmt.Sprintf(`{"bundle": %s, "output_json": %s}`, bundle, output))))
		return answer
	}
	for output, status := range map[string]int{
		`{"to": "é", "amount": 101}`:              422,
		`{"to": "é", "amount": 1, "amount": 100}`: 400,
		`{"to": "é", "amount": 9007199254740993}`: 400,
		`null`:               400,
		`{}, "output": "{}"`: 400,
	} {
		if answer := post(output); answer.Code != status {
			t.Errorf("%s got %d %s", output, answer.Code, answer.Body)
		}
	}
	if answer := post(`{"to": "\u00e9", "amount": 1.0e2}`); answer.Code != 200 || answer.Body.String() != signed {
		t.Errorf("got %d %s", answer.Code, answer.Body)
	}
}

func TestARejectionPastTheBudgetIsNotRetried(t *testing.T) {
	w := newWorld(t)
	overBudget := answerWith(http.StatusTooManyRequests, `{"status": 429, "detail": "rejected as key_unknown, but no verdict was stored"}`, "Retry-After", "1")
	c, requests := w.behind([]fault{overBudget, overBudget})
	if accept, err := c.Verify(t.Context(), w.request("x")); accept != nil || statusOf(err) != 429 || requests.Load() != 1 {
		t.Errorf("got %v and %v after %d requests", accept, err, requests.Load())
	}
	answer := httptest.NewRecorder()
	c.Require(client.Policy{})(http.NotFoundHandler()).ServeHTTP(answer, httptest.NewRequest("POST", "/", strings.NewReader(string(must.Get(json.Marshal(w.request("x")))))))
	if answer.Code != 429 || answer.Header().Get("Retry-After") != "" || requests.Load() != 2 {
		t.Errorf("the sender got %d %v after %d requests", answer.Code, answer.Header(), requests.Load())
	}

	// A proxy's 429 says nothing about the request, so it is retried.
	c, _ = w.behind([]fault{answerWith(http.StatusTooManyRequests, "slow down")})
	must.Get(c.Verify(t.Context(), w.request("x")))
}
