package client_test

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
)

// failAfterFirstLine answers as the server does when a commit lands unconfirmed.
func failAfterFirstLine(w http.ResponseWriter, pass func() *httptest.ResponseRecorder) {
	first, _, _ := bytes.Cut(pass().Body.Bytes(), []byte("\n"))
	_, _ = w.Write(append(first, "\n"+`{"status": 503, "detail": "unconfirmed"}`+"\n"...))
}

func TestBatchResumesWhereAnswersStop(t *testing.T) {
	w := newWorld(t)
	c, count := w.behind([]fault{loseAnswer, failAfterFirstLine, cutAnswer}, client.WithAttempts(2))
	a, b := w.request("a"), w.request("b")
	huge := api.Request{Bundle: a.Bundle, Output: new(strings.Repeat("x", api.MaxBodyBytes))}
	var got []string
	for accept, err := range c.VerifyBatch(t.Context(), []api.Request{a, client.NewRequest(b.Bundle, nil), huge, {}, b, a, w.request("c")}) {
		if err == nil && accept.Accepted {
			got = append(got, "accepted")
		} else {
			got = append(got, string(reasonOf(err))+http.StatusText(statusOf(err)))
		}
	}
	want := []string{"accepted", "output_mismatch", "Request Entity Too Large", "Bad Request", "accepted", "nonce_replayed", "accepted"}
	if !slices.Equal(got, want) || count.Load() != 4 {
		t.Errorf("got %q after %d requests", got, count.Load())
	}
}

func TestBatchMarksAnAcceptThatItRepeats(t *testing.T) {
	w := newWorld(t)
	request := w.request("once")
	request.IdempotencyKey = new("job-1")
	accepts, err := client.Collect(w.VerifyBatch(t.Context(), []api.Request{request, request, request}))
	if err != nil || len(accepts) != 3 {
		t.Fatalf("got %d accepts and %v", len(accepts), err)
	}
	for i, accept := range accepts {
		if want := i > 0; accept.Repeated != want || accept.Replayed != want || accept.ID != accepts[0].ID {
			t.Errorf("line %d is %+v", i, accept)
		}
	}
}

func TestBatchIsSplitToFit(t *testing.T) {
	w := newWorld(t)
	c, count := w.behind(nil)
	requests := append(make([]api.Request, api.MaxBatchLines), w.request("last"))
	var errs []error
	for _, err := range c.InspectBatch(t.Context(), requests) {
		errs = append(errs, err)
	}
	if len(errs) != len(requests) || errs[len(errs)-1] != nil || count.Load() != 2 {
		t.Errorf("%d answers to %d requests, the last %v", len(errs), count.Load(), errs[len(errs)-1])
	}
}

func TestBatchSaysThatItStopped(t *testing.T) {
	w := newWorld(t)
	c, _ := w.behind([]fault{loseAnswer}, client.WithAttempts(1))
	if _, err := client.Collect(c.VerifyBatch(t.Context(), []api.Request{w.request("a")})); !errors.Is(err, client.ErrBatchStopped) {
		t.Errorf("got %v", err)
	}
}
