package attest_test

import (
	"context"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/attesttest"
	"github.com/verifierd/verifierd/receipt"
)

var (
	ctx = context.Background()

	acme   = must(attest.GenerateSigner("acme"))
	globex = must(attest.GenerateSigner("globex"))
	notary = must(attest.GenerateSigner("notary"))

	search = receipt.Tool{Name: "search", Version: "1"}
	allow  = receipt.Policy{ID: "tools", Version: "1", Decision: receipt.Allow}
	deny   = receipt.Policy{ID: "tools", Version: "1", Decision: receipt.Deny}
)

type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func newConsumer() *attesttest.Consumer { return attesttest.NewConsumer(acme, globex, notary) }

func by(signers ...attest.CoSigner) []attest.CoSigner { return signers }

// under signs an empty output.
func under(parent *attest.Chain, signer *attest.Signer, joins ...*attest.Chain) *attest.Chain {
	return must(signer.Sign(ctx, attest.Statement{System: "agent", Parent: parent, Joins: joins}))
}

func viaJSON(chain *attest.Chain) *attest.Chain {
	return must(attest.ParseChain(must(chain.MarshalJSON())))
}

func wantAccepted(t fataler, chain *attest.Chain, output string) {
	t.Helper()
	if err := newConsumer().Accept(chain, output); err != nil {
		t.Fatalf("rejected: %v", err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func errorOf[T any](_ T, err error) error { return err }
