package attest_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/gowebpki/jcs"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/attesttest"
	"github.com/verifierd/verifierd/receipt"
)

func newKey() ed25519.PrivateKey {
	_, key, _ := ed25519.GenerateKey(nil)
	return key
}

func TestDefaults(t *testing.T) {
	root := under(nil, acme)
	for name, c := range map[string]struct {
		signer    *attest.Signer
		statement attest.Statement
		design    receipt.Design
		cosigners []string
	}{
		"root":             {acme, attest.Statement{}, receipt.LinkedList, nil},
		"one deployer":     {acme, attest.Statement{Parent: root}, receipt.LinkedList, nil},
		"told to":          {acme, attest.Statement{Parent: viaJSON(root), Design: receipt.SignedDAG}, receipt.SignedDAG, []string{"acme"}},
		"third party":      {acme, attest.Statement{Parent: root, CoSigners: by(notary)}, receipt.SignedDAG, []string{"acme", "notary"}},
		"across deployers": {globex, attest.Statement{Parent: root, CoSigners: by(notary, acme)}, receipt.SignedDAG, []string{"acme", "globex", "notary"}},
	} {
		t.Run(name, func(t *testing.T) {
			c.statement.System, c.statement.Output = "writer", []byte("text")
			chain := must(c.signer.Sign(ctx, c.statement))
			wantAccepted(t, chain, "text")
			r := chain.Leaf()
			if r.ChainProof.Design != c.design || !slices.Equal(r.ChainProof.CoSigners, c.cosigners) {
				t.Errorf("proof is %+v", r.ChainProof)
			}
			if r.SchemaVersion != receipt.V2JCS || r.BindingScope != receipt.PerTurn || r.ExpiresAt.Sub(r.CreatedAt) != 24*time.Hour {
				t.Errorf("payload is %s", r.SignedBytes())
			}
		})
	}
}

func TestSignedBytesAreRFC8785(t *testing.T) {
	r := must(acme.Sign(ctx, attest.Statement{
		System: "é日本😀<&>\u2028\x7f", Attributes: jsontext.Value(`{"b": [10.0, 1e-7, -0, null], "a": {}, "\u0000": "x"}`),
	})).Leaf()
	if want := must(jcs.Transform(r.SignedBytes())); !bytes.Equal(r.SignedBytes(), want) {
		t.Errorf("signed %s\nwant   %s", r.SignedBytes(), want)
	}
	if !bytes.Contains(r.SignedBytes(), []byte(`{"\u0000":"x","a":{},"b":[10,1e-7,0,null]}`)) {
		t.Errorf("the attributes changed: %s", r.SignedBytes())
	}
}

func TestRefusals(t *testing.T) {
	root := under(nil, acme)
	stale := must(acme.Sign(ctx, attest.Statement{System: "old", CreatedAt: time.Now().Add(-48 * time.Hour)}))
	childless := must(acme.Sign(ctx, attest.Statement{System: "last", MaxChildren: new(int64(0))}))
	var crowd []attest.CoSigner
	for i := range receipt.MaxCoSigners {
		crowd = append(crowd, must(attest.GenerateSigner(fmt.Sprint("notary", i))))
	}
	lifecycle := func(event receipt.LifecycleEvent) receipt.Lifecycle { return receipt.Lifecycle{Event: event} }
	for want, st := range map[string]attest.Statement{
		"instance_id must not contain":      {Instance: "a\nb"},
		"invalid UTF-8":                     {Instance: "\xff"},
		"must be later than created_at":     {Lifetime: -time.Second},
		"design must be one of":             {Design: "naive_sig"},
		`unknown member "audience"`:         {Version: receipt.V2, Audience: []string{"billing"}},
		"at least one consumer":             {Audience: []string{}},
		"needs a segment":                   {Scope: receipt.PerNTokens},
		"send it as a string":               {Attributes: jsontext.Value(`{"n":9007199254740993}`)},
		"duplicate object member":           {Attributes: jsontext.Value(`{"n":1,"n":2}`)},
		"larger than":                       {Attributes: jsontext.Value(`{"n":"` + strings.Repeat("x", 1<<16) + `"}`)},
		"not both":                          {Output: []byte{}, OutputHash: new(receipt.Hash)},
		"expired at":                        {Parent: under(nil, acme), Joins: []*attest.Chain{stale}},
		"builds on expired":                 {Parent: viaJSON(stale)},
		"allows no children":                {Parent: childless},
		"parent or joined chain is empty":   {Parent: new(attest.Chain)},
		"joined chain is empty":             {Joins: []*attest.Chain{nil}},
		"ask that deployer for a grant":     {Parent: under(nil, globex), CoSigners: by(notary)},
		"with a parent can be co-signed":    {CoSigners: by(notary)},
		"only a signed_dag":                 {Parent: root, Design: receipt.Merkle, CoSigners: by(notary)},
		"co-signs twice":                    {Parent: root, CoSigners: by(notary, notary)},
		"at most 8":                         {Parent: root, CoSigners: crowd},
		"co-signer is nil":                  {Parent: root, CoSigners: by(nil)},
		`"new" must leave the other`:        {Lifecycle: receipt.Lifecycle{BranchIndex: 1}},
		`"reload" needs its parent's`:       {Parent: root, Instance: "other", Lifecycle: lifecycle(receipt.LifecycleReload)},
		`"branch" needs a parent`:           {Lifecycle: lifecycle(receipt.LifecycleBranch)},
		"two or more constituents":          {Parent: root, Lifecycle: lifecycle(receipt.LifecycleComposite)},
		"base_system_id other than its own": {Parent: root, Lifecycle: lifecycle(receipt.LifecycleFineTune)},
		`chain, and "ghost" is not`:         {Parent: root, Lifecycle: receipt.Lifecycle{Event: receipt.LifecycleComposite, Constituents: []string{root.Leaf().InstanceID, "ghost"}}},
		`and "phantom" is not`:              {Parent: root, Lifecycle: receipt.Lifecycle{Event: receipt.LifecycleFineTune, BaseSystemID: new("phantom")}},
	} {
		st.System = "agent"
		wantError(t, errorOf(acme.Sign(ctx, st)), want)
	}
}

func TestLifecycleEventsNeedOnlyTheirName(t *testing.T) {
	chain := under(nil, acme)
	for _, st := range []attest.Statement{
		{Lifecycle: receipt.Lifecycle{Event: receipt.LifecycleReload}},
		{Lifecycle: receipt.Lifecycle{Event: receipt.LifecycleReload}},
		{Lifecycle: receipt.Lifecycle{Event: receipt.LifecycleBranch}},
		{Lifecycle: receipt.Lifecycle{Event: receipt.LifecycleFineTune}, System: "tuned"},
		{Lifecycle: receipt.Lifecycle{Event: receipt.LifecycleComposite}, System: "merged", Joins: []*attest.Chain{under(nil, globex)}},
	} {
		st.Parent = chain
		chain = must(acme.Sign(ctx, st))
		wantAccepted(t, chain, "")
	}
	if count := chain.Bundle().Chain[2].Lifecycle.ReloadCount; count != 2 {
		t.Errorf("the second reload has count %d", count)
	}
}

func TestOlderKeyCoSignsUnderItsReceipts(t *testing.T) {
	old, current := newKey(), newKey()
	before, after := must(attest.NewSigner("acme", old)), must(attest.NewSigner("acme", current, old))
	parent := under(nil, before)
	for _, child := range []*attest.Signer{after, globex} {
		st := attest.Statement{System: "writer", Parent: parent, Design: receipt.SignedDAG}
		if child == globex {
			st.CoSigners = by(after)
		}
		chain := must(child.Sign(ctx, st))
		if err := attesttest.NewConsumer(before, after, globex).Accept(chain, ""); err != nil || chain.Leaf().KeyID != child.KeyID() {
			t.Errorf("%s signed with %s: %v", child.Deployer(), chain.Leaf().KeyID, err)
		}
	}
	forgetful := must(attest.NewSigner("acme", current))
	wantError(t, errorOf(globex.Sign(ctx, attest.Statement{System: "writer", Parent: parent, CoSigners: by(forgetful)})), "does not hold")
}

func TestNothingIsSignedUnderAForgedParent(t *testing.T) {
	forged := under(nil, must(attest.GenerateSigner("acme"))).Leaf()
	parent := must(attest.Resume(&receipt.Bundle{Chain: receipt.Chain{forged.Seal(acme.KeyID(), forged.Signature)}}))
	const want = "that key did not sign it"
	wantError(t, errorOf(globex.Sign(ctx, attest.Statement{System: "writer", Parent: parent, CoSigners: by(acme)})), want)
	wantError(t, errorOf(acme.Sign(ctx, attest.Statement{System: "writer", Parent: parent})), want)
	wantError(t, errorOf(acme.CoSign(ctx, parent.Leaf(), draftFor(parent, globex))), want)
	wantError(t, errorOf(attest.NewGrants(acme, 1).Issue(attest.Terms{Parent: parent.Leaf(), Deployer: "globex"})), want)
}

// remoteKey is a key that the signer can use but not see.
type remoteKey struct {
	crypto.Signer
	fault func(signature []byte) ([]byte, error)
}

func (k *remoteKey) Sign(random io.Reader, message []byte, options crypto.SignerOpts) ([]byte, error) {
	signature, err := k.Signer.Sign(random, message, options)
	if k.fault != nil {
		return k.fault(signature)
	}
	return signature, err
}

func TestAnyEd25519Signer(t *testing.T) {
	key := &remoteKey{Signer: newKey()}
	signer := must(attest.NewSigner("acme", key))
	if err := attesttest.NewConsumer(signer).Accept(under(nil, signer), ""); err != nil {
		t.Error(err)
	}
	for _, key.fault = range []func([]byte) ([]byte, error){
		func([]byte) ([]byte, error) { return nil, errors.New("throttled") },
		func(signature []byte) ([]byte, error) { return signature[:63], nil },
		func(signature []byte) ([]byte, error) { signature[0]++; return signature, nil },
	} {
		if _, err := signer.Sign(ctx, attest.Statement{System: "agent"}); !errors.Is(err, attest.ErrKeyFailed) {
			t.Errorf("got %v", err)
		}
	}
}

func TestBadKeys(t *testing.T) {
	mismatched := slices.Concat(newKey()[:32], newKey()[32:])
	wantError(t, errorOf(attest.NewSigner("acme", mismatched)), "damaged")
	wantError(t, errorOf(attest.NewSigner("acme", newKey()[:32])), "damaged")
	wantError(t, errorOf(attest.NewSigner("acme", nil)), "missing")
	wantError(t, errorOf(attest.NewSigner("acme", must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)))), "must be Ed25519")
	wantError(t, errorOf(attest.NewSigner("", newKey())), "deployer must be")
}
