package httpapi_test

import (
	"testing"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
)

func TestAQuotedIdempotencyKeyIsTheSameKey(t *testing.T) {
	s := newSite(t)
	for header, key := range map[string]string{
		`"job 1"`:        `job 1`,
		`"a\"b\\c"`:      `a"b\c`,
		`"unclosed`:      `"unclosed`,
		`"a"b"`:          `"a"b"`,
		`"not\nescaped"`: `"not\nescaped"`,
	} {
		leaf := s.leaf()
		first := wantVerdict(s.billing, leaf.Request(), accepted, keyHeader, header)
		again := wantVerdict(s.billing, leaf.Request(Object{"idempotency_key": key}), accepted, keyHeader, key)
		if again.ID != first.ID {
			t.Errorf("%s and %s got the verdicts %s and %s", header, key, first.ID, again.ID)
		}
	}
	wantProblem(t, s.billing.Do("POST", "/verify", s.leaf().Request(), keyHeader, `""`), 400, keyHeader)
}

// The idempotency_key member is never unquoted, and neither was the header in the first release.
func TestALeafAcceptedUnderAKeyWithQuotesIsNotAcceptedTwice(t *testing.T) {
	s := newSite(t)
	leaf := s.leaf()
	first := wantVerdict(s.billing, leaf.Request(Object{"idempotency_key": `"job"`}), accepted)
	if replay := wantVerdict(s.billing, leaf.Request(), api.NonceReplayed, keyHeader, `"job"`); replay.FirstVerdictID.String() != first.ID.String() {
		t.Errorf("first_verdict_id is %s, want %s", replay.FirstVerdictID, first.ID)
	}
	if again := wantVerdict(s.billing, leaf.Request(), accepted, keyHeader, `"\"job\""`); again.ID != first.ID {
		t.Errorf("the retry got verdict %s, want %s", again.ID, first.ID)
	}
}
