package client_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

func TestTheLargestOutputIsRetained(t *testing.T) {
	w, output := newWorld(t), strings.Repeat("\x00\xff\r\n", api.MaxBodyBytes/4)
	request := w.request(output)
	request.Retain = true
	c, _ := w.behind([]fault{loseAnswer})
	if accept, err := c.Verify(t.Context(), request); err != nil || !accept.Repeated {
		t.Fatalf("a retry must carry the same idempotency key: %v, %v", accept, err)
	}
	if replay := must.Get(w.Replay(t.Context(), request.Bundle.Chain.Leaf().ID)); string(replay.Output) != output {
		t.Errorf("%d other bytes were retained", len(replay.Output))
	}
	request = w.request(output + "!")
	request.Retain = true
	if _, err := w.Verify(t.Context(), request); statusOf(err) != http.StatusRequestEntityTooLarge {
		t.Errorf("one byte more got %v", err)
	}
}

func TestALargeOutputKeepsTheRestOfItsRequest(t *testing.T) {
	w, output := newWorld(t), strings.Repeat("\"", 2<<20)
	bundle := w.request(output).Bundle
	if _, err := w.Verify(t.Context(), api.Request{Bundle: bundle, Output: &output, Expect: &api.Expect{Deployer: new("globex")}}); reasonOf(err) != api.ExpectationFailed {
		t.Errorf("another deployer's output got %v", err)
	}
	if _, err := w.Verify(t.Context(), api.Request{Bundle: bundle, Output: &output, OutputBase64: new("")}); statusOf(err) != http.StatusBadRequest {
		t.Errorf("two outputs got %v", err)
	}
	if _, err := w.Verify(t.Context(), api.Request{Bundle: bundle, OutputBase64: &output}); err == nil || !strings.Contains(err.Error(), "output_base64") {
		t.Errorf("bad base64 got %v", err)
	}
	must.Get(w.Verify(t.Context(), api.Request{Bundle: bundle, Output: &output}))
}
