package httpapi_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
)

const keyHeader = "Idempotency-Key"

func TestARetryGetsTheFirstVerdictOnlyUnderItsKey(t *testing.T) {
	s := newSite(t)
	leaf, other := s.leaf(), s.leaf()
	wantVerdict(s.billing, other.Request(Object{"output": "other"}), api.OutputMismatch, keyHeader, "job")
	first := s.billing.Do("POST", "/verify", leaf.Request(), keyHeader, "job").Want(200)
	again := s.billing.At(s.Another().URL).Do("POST", "/verify", leaf.Request(Object{"idempotency_key": "job"})).Want(200)
	if !bytes.Equal(first.Body, again.Body) || first.Header.Get("Idempotent-Replayed") != "" || again.Header.Get("Idempotent-Replayed") != "true" {
		t.Errorf("got %s %v, and then %s %v", first.Body, first.Header, again.Body, again.Header)
	}
	for _, headers := range [][]string{nil, {keyHeader, "spare"}} {
		if replay := wantVerdict(s.billing, leaf.Request(), api.NonceReplayed, headers...); !bytes.Contains(first.Body, []byte(replay.FirstVerdictID.String())) {
			t.Errorf("first_verdict_id is %s, want that of %s", replay.FirstVerdictID, first.Body)
		}
	}
	wantProblem(t, s.billing.Do("POST", "/verify", leaf.Request(Object{"idempotency_key": "spare"}), keyHeader, "job"), 400, "differs")
	wantProblem(t, s.billing.Do("POST", "/verify", other.Request(), keyHeader, "job"), 409, `"job"`)
	wantVerdict(s.Admin.Enrol("payroll", api.RoleConsumer), other.Request(), accepted, keyHeader, "job")
	wantVerdict(s.billing, other.Request(), accepted, keyHeader, "spare")

	wantVerdict(s.billing, leaf.Request(Object{"output": "other"}), api.OutputMismatch, keyHeader, "job")
	s.revoke(s.bolt)
	wantVerdict(s.billing, leaf.Request(), api.KeyRevoked, keyHeader, "job")
}

func TestAnIdempotencyKeyLapsesWithItsLeaf(t *testing.T) {
	s := newSite(t)
	// A replica whose clock is behind accepts a leaf that has only just expired by the database's.
	behind := s.Another(func(c *server.Config) { c.Now = func() time.Time { return time.Now().Add(-time.Hour) } })
	old := s.root(Set("created_at", s.Time(-2*time.Hour)), Set("expires_at", s.Time(0)))
	wantVerdict(s.billing.At(behind.URL), old.Request(), accepted, keyHeader, "job")

	leaf := s.leaf()
	verdict := wantVerdict(s.billing, leaf.Request(), accepted, keyHeader, "job")
	if again := wantVerdict(s.billing, leaf.Request(), accepted, keyHeader, "job"); again.ID != verdict.ID {
		t.Errorf("the retry got verdict %s, want %s", again.ID, verdict.ID)
	}
	s.billing.At(behind.URL).Do("POST", "/verify", old.Request()).Want(422)
}

func TestARetryAddsContentButNeverUndoesAnErasure(t *testing.T) {
	s := newSite(t)
	retainedAtFirst, retainedLater := s.leaf(), s.leaf()
	wantVerdict(s.billing, retainedAtFirst.Request(retaining), accepted, keyHeader, retainedAtFirst.ID)
	wantVerdict(s.billing, retainedLater.Request(), accepted, keyHeader, retainedLater.ID)
	for _, leaf := range []*Receipt{retainedAtFirst, retainedLater} {
		wantVerdict(s.billing, leaf.Request(retaining), accepted, keyHeader, leaf.ID)
		if content, _ := s.retained(leaf); string(content.Bytes) != leaf.Output {
			t.Fatalf("after a retry, %q is kept", content.Bytes)
		}
		s.billing.Do("DELETE", "/receipts/"+leaf.ID+"/content", nil).Want(204)
		wantVerdict(s.billing, leaf.Request(retaining), accepted, keyHeader, leaf.ID)
		if _, found := s.retained(leaf); found {
			t.Error("a retry brought erased content back")
		}
	}
}

func TestABatchMarksALineThatRepeatsAVerdict(t *testing.T) {
	s := newSite(t)
	line := s.leaf().Request(Object{"idempotency_key": "job"})
	body := s.billing.Do("POST", "/verify/batch", ndjson(line, line)).Want(200).Body
	first, second, _ := bytes.Cut(bytes.TrimSpace(body), []byte("\n"))
	want := bytes.Replace(first, []byte(`"reason":null`), []byte(`"reason":null,"replayed":true`), 1)
	if bytes.Contains(first, []byte("replayed")) || bytes.Equal(first, second) || !bytes.Equal(second, want) {
		t.Errorf("got %s", body)
	}
}
