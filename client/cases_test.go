package client_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

// caseTable is testdata/verify-cases.json, whose "about" member explains it. The packages in
// sdk/ run the same file.
type caseTable struct {
	Cases []struct {
		Name     string           `json:"name"`
		Bundle   string           `json:"bundle"`
		Attempts int              `json:"attempts"`
		Answers  []scriptedAnswer `json:"answers"`
		Want     caseResult       `json:"want"`
	} `json:"cases"`
	Bodies  map[string]jsontext.Value  `json:"bodies"`
	Bundles map[string]*receipt.Bundle `json:"bundles"`
}

type scriptedAnswer struct {
	Status  int               `json:"status"`
	Headers map[string]string `json:"headers"`
	Text    string            `json:"text"`
	JSON    string            `json:"json"`
	Fault   string            `json:"fault"`
}

type caseResult struct {
	Outcome  string     `json:"outcome"`
	Requests int        `json:"requests"`
	Repeated bool       `json:"repeated"`
	Reason   api.Reason `json:"reason"`
	Position int        `json:"position"`
	Status   int        `json:"status"`
}

func TestTheCasesThatAllClientsShare(t *testing.T) {
	var table caseTable
	if err := json.Unmarshal(must.Get(os.ReadFile("testdata/verify-cases.json")), &table); err != nil || len(table.Cases) == 0 {
		t.Fatalf("read %d cases: %v", len(table.Cases), err)
	}
	for _, test := range table.Cases {
		t.Run(test.Name, func(t *testing.T) {
			t.Parallel()
			var mutex sync.Mutex
			var keys []string
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				mutex.Lock()
				defer mutex.Unlock()
				var request api.Request
				err := json.UnmarshalRead(r.Body, &request)
				if err != nil || request.IdempotencyKey == nil || r.Method != http.MethodPost || r.RequestURI != "/verify" || r.Header.Get("Authorization") != "Bearer token" {
					t.Errorf("got %s %s with %+v: %v", r.Method, r.RequestURI, request, err)
					return
				}
				keys = append(keys, *request.IdempotencyKey)
				test.Answers[min(len(keys), len(test.Answers))-1].write(w, table.Bodies)
			}))
			defer server.Close()
			c := must.Get(client.New(server.URL, "token", client.WithAttempts(test.Attempts)))
			defer c.Close()

			got := resultOf(c.Verify(t.Context(), client.NewRequest(table.Bundles[test.Bundle], []byte("x"))))
			mutex.Lock()
			defer mutex.Unlock()
			got.Requests = len(keys)
			if got != test.Want {
				t.Errorf("got %+v, want %+v", got, test.Want)
			}
			if distinct := slices.Compact(keys); len(distinct) != 1 || distinct[0] == "" {
				t.Errorf("the idempotency keys were %q", distinct)
			}
		})
	}
}

func (a scriptedAnswer) write(w http.ResponseWriter, bodies map[string]jsontext.Value) {
	if a.Fault == "drop" {
		panic(http.ErrAbortHandler)
	}
	body := []byte(a.Text)
	if a.JSON != "" {
		body = bodies[a.JSON]
	}
	for name, value := range a.Headers {
		w.Header().Set(name, value)
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(a.Status)
	if a.Fault == "cut" {
		body = body[:len(body)/2]
	}
	_, _ = w.Write(body)
}

func resultOf(accept *client.Accept, err error) caseResult {
	if err == nil {
		return caseResult{Outcome: "accepted", Repeated: accept.Repeated}
	}
	if rejection, ok := errors.AsType[*client.Rejection](err); ok {
		return caseResult{Outcome: "rejected", Reason: rejection.Reason, Position: *rejection.Position}
	}
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		return caseResult{Outcome: "refused", Status: problem.Status}
	}
	return caseResult{Outcome: "unknown"}
}
