package attest_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/receipt"
)

func wantBreach(t *testing.T, err error, term string) {
	t.Helper()
	wantError(t, err, "terms."+term)
	if !errors.Is(err, attest.ErrTermsViolated) {
		t.Errorf("got %v, want ErrTermsViolated", err)
	}
}

func delegatedUnder(terms *receipt.Terms) *attest.Delegation {
	return must(acme.Delegate(ctx, attest.Task{Parent: under(nil, acme), Deployer: "globex", System: "agent", Terms: terms}))
}

func TestADelegatedTurnKeepsToItsTerms(t *testing.T) {
	terms := &receipt.Terms{AllowedDeployers: []string{}, AllowedTools: []string{"search"}, MaxHops: new(int64(1))}
	sent := must(attest.ParseDelegation(must(delegatedUnder(terms).MarshalJSON())))
	if got := sent.Draft().Terms.AllowedDeployers; !slices.Equal(got, []string{"acme"}) || len(terms.AllowedDeployers) != 0 {
		t.Errorf("the input allows %q, and the caller's terms %q", got, terms.AllowedDeployers)
	}
	turn := must(globex.BeginDelegatedTurn(ctx, sent, attest.ReceivedTask{}))
	wire := receipt.Tool{Name: "wire", Version: "1"}
	wantBreach(t, errorOf(turn.Call(ctx, attest.ToolCall{Tool: wire, Policy: allow})), "allowed_tools")
	must(turn.Call(ctx, attest.ToolCall{Tool: wire, Policy: deny}))
	call := must(turn.Call(ctx, attest.ToolCall{Tool: search, Policy: allow}))
	wantBreach(t, errorOf(globex.Delegate(ctx, attest.Task{Parent: call.Chain, Deployer: "notary", System: "agent"})), "allowed_deployers")
	wantBreach(t, errorOf(call.Result(ctx, 200, attest.Statement{Joins: []*attest.Chain{under(nil, notary)}})), "allowed_deployers")
	must(call.Result(ctx, 200, attest.Statement{}))
	answer := must(turn.Output(ctx, attest.Statement{}))
	wantAccepted(t, answer, "")

	back := must(acme.Sign(ctx, attest.Statement{System: "agent", Parent: viaJSON(answer), CoSigners: by(globex)}))
	wantAccepted(t, back, "")
	wantBreach(t, errorOf(acme.Delegate(ctx, attest.Task{Parent: back, Deployer: "globex", System: "agent"})), "max_hops")

	// The parent's own chain is not below the child's input, so the terms do not bind it.
	wantAccepted(t, under(sent.Parent(), acme, answer, under(nil, notary)), "")
}

func TestAChildCannotDropOrChangeItsTerms(t *testing.T) {
	text := must(delegatedUnder(&receipt.Terms{MaxHops: new(int64(0))}).MarshalJSON())
	for _, replacement := range []string{``, `,"terms":{"max_hops":1}`} {
		changed := bytes.Replace(text, []byte(`,"terms":{"max_hops":0}`), []byte(replacement), 1)
		if _, err := attest.ParseDelegation(changed); !errors.Is(err, attest.ErrBadDelegation) {
			t.Errorf("with %q: got %v", replacement, err)
		}
	}
}

func TestEverySegmentCarriesTheTerms(t *testing.T) {
	first := must(acme.Sign(ctx, attest.Statement{System: "agent", Segment: &attest.Segment{}, Terms: &receipt.Terms{MaxHops: new(int64(0))}}))
	last := must(acme.Sign(ctx, attest.Statement{Segment: &attest.Segment{After: first, Final: true}}))
	wantBreach(t, errorOf(acme.Delegate(ctx, attest.Task{Parent: last, Deployer: "globex", System: "agent"})), "max_hops")
}

func TestWhatIsSignedUnderTermsIsAcceptedWhetherOrNotItsChainsWereParsed(t *testing.T) {
	signers, refusals := []*attest.Signer{acme, globex, notary}, 0
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		known := []*attest.Chain{under(nil, acme), under(nil, globex), under(nil, notary)}
		for range 12 {
			signer, parent, branch := signers[random.IntN(3)], known[random.IntN(len(known))], known[random.IntN(len(known))]
			st := attest.Statement{System: "agent", Parent: parent, Joins: []*attest.Chain{branch}}
			st.CoSigners = by(signers[slices.IndexFunc(signers, func(s *attest.Signer) bool { return s.Deployer() == parent.Leaf().Deployer })])
			st.Terms = []*receipt.Terms{nil, {MaxHops: new(random.Int64N(3))}, {AllowedDeployers: []string{"globex"}}}[random.IntN(3)]
			chain, err := signer.Sign(ctx, st)
			st.Parent, st.Joins = viaJSON(parent), []*attest.Chain{viaJSON(branch)}
			if _, parsedErr := signer.Sign(ctx, st); fmt.Sprint(err) != fmt.Sprint(parsedErr) {
				t.Fatalf("seed %d: got %v, but %v after parsing", seed, err, parsedErr)
			}
			if errors.Is(err, attest.ErrTermsViolated) {
				refusals++
				continue
			}
			wantAccepted(t, must(chain, err), "")
			known = append(known, chain)
		}
	}
	if refusals == 0 {
		t.Error("nothing was refused")
	}
}

// BenchmarkStepUnderTerms signs one step below a chain in which every receipt sets terms
// and joins a branch.
func BenchmarkStepUnderTerms(b *testing.B) {
	terms := &receipt.Terms{AllowedDeployers: []string{"globex"}, AllowedTools: []string{"search"}}
	for _, depth := range []int{20, 2000} {
		chain := must(acme.Sign(ctx, attest.Statement{System: "agent", Terms: &receipt.Terms{MaxHops: new(int64(1))}}))
		for range depth {
			chain = must(acme.Sign(ctx, attest.Statement{System: "agent", Parent: chain, Terms: terms, Joins: []*attest.Chain{under(nil, globex)}}))
		}
		b.Run(fmt.Sprint("plain/depth=", depth), func(b *testing.B) {
			benchmarkSign(b, acme, attest.Statement{Parent: chain, Terms: terms})
		})
		b.Run(fmt.Sprint("join/depth=", depth), func(b *testing.B) {
			benchmarkSign(b, acme, attest.Statement{Parent: chain, Terms: terms, Joins: []*attest.Chain{under(nil, globex)}})
		})
	}
}
