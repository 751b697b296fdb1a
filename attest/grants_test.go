package attest_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/receipt"
)

type draftCatcher struct {
	deployer string
	draft    *receipt.Draft
}

func (c *draftCatcher) Deployer() string { return c.deployer }

func (c *draftCatcher) CoSign(_ context.Context, _ *receipt.Receipt, child *receipt.Draft) (receipt.Signature, error) {
	c.draft = child
	return receipt.Signature{}, nil
}

// draftFor returns what child would send to its parent for consent.
func draftFor(parent *attest.Chain, child *attest.Signer) *receipt.Draft {
	catcher := &draftCatcher{deployer: parent.Leaf().Deployer}
	must(child.Sign(ctx, attest.Statement{System: "writer", Parent: parent, CoSigners: by(catcher)}))
	return catcher.draft
}

func TestGrantAdmitsOnlyItsChild(t *testing.T) {
	parent, grants := under(nil, acme), attest.NewGrants(acme, 1)
	grant := must(grants.Issue(attest.Terms{Parent: parent.Leaf(), Deployer: "globex", System: "writer"}))
	honest := draftFor(parent, globex)
	redeem := func(token string, draft *receipt.Draft) (attest.Consent, error) {
		consent, err := grants.Redeem(attest.CoSignRequest{Grant: token, Draft: draft})
		if err != nil && !errors.Is(err, attest.ErrRefused) {
			t.Errorf("%v is not a refusal", err)
		}
		return consent, err
	}
	for want, edit := range map[string]func(*receipt.Payload){
		`deployer "notary"`:  func(p *receipt.Payload) { p.Deployer = "notary" },
		`system "payer"`:     func(p *receipt.Payload) { p.SystemID = "payer" },
		"ancestry_depth":     func(p *receipt.Payload) { p.AncestryDepth++ },
		"parent_id":          func(p *receipt.Payload) { p.ParentID = nil },
		"does not commit":    func(p *receipt.Payload) { p.ChainProof.PrevHash = receipt.CommitTo(receipt.Hash{}) },
		"must be signed_dag": func(p *receipt.Payload) { p.ChainProof.Design = receipt.LinkedList },
		"no edge signatures": func(p *receipt.Payload) { p.ChainProof.Signatures = make([]receipt.Signature, 1) },
		"both parent and":    func(p *receipt.Payload) { p.ChainProof.CoSigners = []string{"acme"} },
	} {
		payload := honest.Payload
		edit(&payload)
		wantError(t, errorOf(redeem(grant.Token, must(receipt.NewDraft(&payload)))), want)
	}
	wantError(t, errorOf(redeem("", honest)), "unknown")
	wantError(t, errorOf(redeem(grant.Token, nil)), "missing")

	first := must(redeem(grant.Token, honest))
	wantError(t, errorOf(redeem(grant.Token, draftFor(parent, globex))), "used up")
	if again := must(redeem(grant.Token, honest)); again != first {
		t.Error("the same draft got another answer")
	}
}

func TestUsesHoldUnderConcurrency(t *testing.T) {
	parent, grants := under(nil, acme), attest.NewGrants(acme, 3)
	grant := must(grants.Issue(attest.Terms{Parent: parent.Leaf(), Deployer: "globex", Uses: 3}))
	var approved atomic.Int32
	var group sync.WaitGroup
	for range 20 {
		group.Go(func() {
			if _, err := grants.Redeem(attest.CoSignRequest{Grant: grant.Token, Draft: draftFor(parent, globex)}); err == nil {
				approved.Add(1)
			}
		})
	}
	group.Wait()
	if approved.Load() != 3 {
		t.Errorf("%d children were approved", approved.Load())
	}
}

func TestExpiryEndsAGrantAndFreesItsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, grants := under(nil, acme), attest.NewGrants(acme, 2)
		terms := attest.Terms{Parent: parent.Leaf(), Deployer: "globex", Uses: 2}
		request := attest.CoSignRequest{Grant: must(grants.Issue(terms)).Token, Draft: draftFor(parent, globex)}
		time.Sleep(15*time.Minute - time.Second)
		must(grants.Redeem(request))
		if _, err := grants.Issue(terms); !errors.Is(err, attest.ErrTooManyGrants) {
			t.Errorf("got %v", err)
		}
		time.Sleep(time.Second)
		wantError(t, errorOf(grants.Redeem(request)), "expired")
		synctest.Wait()

		terms.Lifetime = attest.MaxGrantLifetime
		if grant := must(grants.Issue(terms)); !grant.ExpiresAt.Equal(parent.Leaf().ExpiresAt) {
			t.Errorf("the grant lasts until %s, past its parent", grant.ExpiresAt)
		}
		time.Sleep(attest.MaxGrantLifetime)
		wantError(t, errorOf(grants.Issue(terms)), "parent has expired")
	})
}

func TestKeyFailureUsesNothing(t *testing.T) {
	key := &remoteKey{Signer: newKey()}
	signer := must(attest.NewSigner("acme", key))
	parent, grants := under(nil, signer), attest.NewGrants(signer, 1)
	token := must(grants.Issue(attest.Terms{Parent: parent.Leaf(), Deployer: "globex"})).Token
	key.fault = func([]byte) ([]byte, error) { return nil, errors.New("throttled") }
	wantError(t, errorOf(grants.Redeem(attest.CoSignRequest{Grant: token, Draft: draftFor(parent, globex)})), "throttled")
	key.fault = nil
	must(grants.Redeem(attest.CoSignRequest{Grant: token, Draft: draftFor(parent, globex)}))
}

func TestBadTerms(t *testing.T) {
	parent := under(nil, acme).Leaf()
	for want, terms := range map[string]attest.Terms{
		"malformed":         {Deployer: "globex"},
		`not of "acme"`:     {Deployer: "globex", Parent: under(nil, globex).Leaf()},
		"deployer must be":  {Parent: parent},
		"system must not":   {Parent: parent, Deployer: "globex", System: "\n"},
		"lifetime must be":  {Parent: parent, Deployer: "globex", Lifetime: 25 * time.Hour},
		"uses must be from": {Parent: parent, Deployer: "globex", Uses: -1},
	} {
		wantError(t, errorOf(attest.NewGrants(acme, 1).Issue(terms)), want)
	}
}
