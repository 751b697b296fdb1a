package attest_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/receipt"
)

func TestAnEditedReceiptOfOursIsNotBuiltOn(t *testing.T) {
	signed := must(acme.Sign(ctx, attest.Statement{System: "honest", Segment: &attest.Segment{}}))
	edited := must(attest.ParseChain(bytes.Replace(must(signed.MarshalJSON()), []byte("honest"), []byte("edited"), 1)))
	for want, st := range map[string]attest.Statement{
		"the parent names":         {Parent: edited},
		"joined chain 1 names":     {Joins: []*attest.Chain{viaJSON(signed), edited}},
		"the segment before names": {Segment: &attest.Segment{After: edited}},
	} {
		st.System = "edited"
		wantError(t, errorOf(acme.Sign(ctx, st)), want)
	}
}

func TestAChildMayPredateItsParentByTheLeewayAlone(t *testing.T) {
	parent := under(nil, acme)
	st := attest.Statement{System: "slow", Parent: parent, CreatedAt: parent.Leaf().CreatedAt.Add(-time.Minute)}
	wantAccepted(t, must(acme.Sign(ctx, st)), "")
	st.CreatedAt = st.CreatedAt.Add(-time.Microsecond)
	wantError(t, errorOf(acme.Sign(ctx, st)), "clocks is wrong")
}

func TestSegmentsKeepTheirDesign(t *testing.T) {
	first := must(acme.Sign(ctx, attest.Statement{System: "scoped", Parent: under(nil, acme), Design: receipt.SignedDAG, Segment: &attest.Segment{}}))
	second := must(acme.Sign(ctx, attest.Statement{Segment: &attest.Segment{After: viaJSON(first)}}))
	if design := second.Leaf().ChainProof.Design; design != receipt.SignedDAG {
		t.Errorf("the second segment fell back to %s", design)
	}
}
