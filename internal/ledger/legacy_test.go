package ledger_test

import (
	"bytes"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/ledger"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

func TestOnlyARejectionOfTheFirstRulesIsReadWithItsLongNumbers(t *testing.T) {
	issuer := New(1, time.Now())
	signed := issuer.Sign(issuer.NewKey("acme"), nil, receipt.LinkedList, Set("attributes", Object{"n": 100}))
	spelt := func(number string) []byte {
		return bytes.Replace(JSON(Object{"chain": signed.Chain()}), []byte(`"n":100`), []byte(`"n":`+number), 1)
	}
	for _, long := range append(MisreadAs100(), "100."+strings.Repeat("0", 900), "-0."+strings.Repeat("7", 900)) {
		// The first rules used the value that ParseFloat gave.
		asRead := strconv.FormatFloat(must.Get(strconv.ParseFloat(long, 64)), 'f', -1, 64)
		recorded := ledger.Digest(must.Get(receipt.ParseBundle(spelt(asRead))))
		for _, accepted := range []bool{false, true} {
			for _, rules := range []verify.Rules{verify.RulesV1, verify.CurrentRules} {
				d := ledger.Decoded{Verdict: api.Verdict{Accepted: accepted}, Inputs: ledger.Inputs{RulesVersion: rules, ReceiptsSHA256: recorded}}
				if err := d.ReadBundle(spelt(long)); err != nil {
					t.Fatal(err)
				}
				if got, want := ledger.Digest(&d.Bundle) == recorded, !accepted && rules == verify.RulesV1; got != want {
					t.Errorf("%.12s…, accepted %v, rules %v: the digest matches: %v", long, accepted, rules, got)
				}
			}
		}
	}
}
