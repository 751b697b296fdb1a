package evidence_test

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/audit/evidence"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/translog"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// unknownMemberVerdict returns the row of a verifier that did not know a member, about a receipt that has it.
func unknownMemberVerdict(issuer *issuertest.Issuer, member string, value any) *ledger.Verdict {
	r := issuer.Sign(issuer.NewKey("acme"), nil, receipt.LinkedList, issuertest.Input(), issuertest.Set(member, value))
	sub := must.Get(submission.Parse(issuertest.JSON(r.Request()), verify.Act))
	now, id := new(ledger.Clock).Next()
	verdict := api.Verdict{ID: id, Reason: api.MalformedReceipt, Position: new(0), DecidedAt: now}
	malformed := receipt.Sum(issuertest.Canonical(r, "v2-jcs"))
	inputs := ledger.Inputs{
		Outputs: sub.Outputs, FactsSHA256: verify.Facts{}.Digest(), ReceiptsSHA256: receipt.Sum(append([]byte("cm"), malformed[:]...)),
	}
	return &ledger.Verdict{ID: id, Answer: issuertest.JSON(verdict), Inputs: issuertest.JSON(inputs), Bundle: sub.Bundle.AppendJSON(nil)}
}

func open(row *ledger.Verdict) (*ledger.Decoded, error) {
	return evidence.Open(translog.VerdictLeaf(row.ID, row.Answer, row.Inputs), row)
}

func TestTheFirstRulesStillFindLaterMembersMalformed(t *testing.T) {
	issuer := issuertest.New(1, time.Now())
	for member, values := range map[string][]any{
		"output_salted": {true, false, nil},
		"terms":         {issuertest.Object{"max_hops": 1}, issuertest.Object{}, "net 30", nil},
	} {
		for _, value := range values {
			decoded, err := open(unknownMemberVerdict(issuer, member, value))
			if err == nil {
				err = evidence.Recompute(verify.Verifier{}, decoded, issuer.Registry())
			}
			if err != nil {
				t.Errorf("%s %v: %v", member, value, err)
			}
		}
	}
}

func TestNewerRulesAreAnErrorOfTheirOwn(t *testing.T) {
	row := unknownMemberVerdict(issuertest.New(1, time.Now()), "output_salted", true)
	row.Inputs = bytes.Replace(row.Inputs, []byte("{"), []byte(`{"expect":{"new_demand":1},"rules_version":99,`), 1)
	if _, err := open(row); !errors.Is(err, evidence.ErrUnknownRules) {
		t.Errorf("got %v", err)
	}
}
