package httpapi_test

import (
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/audit"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

func TestTheServiceAndTheAuditCountRivalSegmentsAlike(t *testing.T) {
	s := newSite(t)
	root := s.root(Set("max_children", 2))
	segment := func(previous *Receipt) *Receipt {
		return s.Sign(s.acme, root, receipt.LinkedList, Segment("chat", previous, false))
	}
	findings := func() []audit.Finding {
		return must.Get(audit.Run(t.Context(), s.API.Reads, audit.Options{Key: s.API.Translog.Key})).Findings
	}
	first, rival, oneTooMany := segment(nil), segment(nil), segment(nil)
	for _, parent := range []*Receipt{first, segment(first), rival, rival, first} {
		wantVerdict(s.billing, s.child(parent).Request(), accepted)
	}
	wantVerdict(s.billing, s.child(oneTooMany).Request(), api.FanoutExceeded)
	if got := findings(); len(got) != 0 {
		t.Fatalf("the audit of honest verdicts finds %+v", got)
	}

	must.Get(s.API.Reads.Exec(t.Context(), "DELETE FROM replay_positions"))
	wantVerdict(s.billing, s.child(oneTooMany).Request(), accepted)
	if got := findings(); len(got) != 1 || got[0].Kind != audit.FanoutExceeded {
		t.Errorf("after the count of children was lost, the audit finds %+v", got)
	}
}
