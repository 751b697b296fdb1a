package investigate_test

import (
	"crypto/ed25519"
	"fmt"
	"net/http"
	"reflect"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

// A casebook is a server with three deployers, for questions about receipts.
type casebook struct {
	*servertest.Server
	t                     testing.TB
	consumer, responder   *servertest.Caller
	acme, globex, initech *attest.Signer
	signers               map[receipt.KeyID]*attest.Signer
}

func openCasebook(t testing.TB, edits ...func(*server.Config)) *casebook {
	c := &casebook{Server: servertest.Start(t, edits...), t: t, signers: map[receipt.KeyID]*attest.Signer{}}
	c.consumer, c.responder = c.Admin.Enrol("billing", api.RoleConsumer), c.Admin.Enrol("oncall", api.RoleResponder)
	c.acme, c.globex, c.initech = c.pin("acme"), c.pin("globex"), c.pin("initech")
	return c
}

func (c *casebook) pin(deployer string) *attest.Signer {
	signer := c.Admin.Pin(deployer)
	c.signers[signer.KeyID()] = signer
	return signer
}

func (c *casebook) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *casebook) equal(got, want any) {
	c.t.Helper()
	if !reflect.DeepEqual(got, want) {
		c.t.Fatalf("got  %v\nwant %v", got, want)
	}
}

// sign releases "ok", with the parent's consent unless the statement names a design.
func (c *casebook) sign(signer *attest.Signer, parent *attest.Chain, statements ...attest.Statement) *attest.Chain {
	c.t.Helper()
	st := append(statements, attest.Statement{})[0]
	st.System, st.Parent = "agent", parent
	if st.Output == nil {
		st.Output = []byte("ok")
	}
	if parent != nil && st.Design == "" && parent.Leaf().Deployer != signer.Deployer() {
		st.CoSigners = append(st.CoSigners, c.signers[parent.Leaf().KeyID])
	}
	chain, err := signer.Sign(c.t.Context(), st)
	c.check(err)
	return chain
}

func (c *casebook) delegate(signers ...*attest.Signer) (chain *attest.Chain) {
	c.t.Helper()
	for _, signer := range signers {
		chain = c.sign(signer, chain)
	}
	return chain
}

// thief pins one more key for a deployer, and returns a function that signs any payload with it.
func (c *casebook) thief(deployer string) (receipt.KeyID, func(receipt.Payload) *receipt.Receipt) {
	public, private, err := ed25519.GenerateKey(nil)
	c.check(err)
	c.Admin.Do("POST", "/admin/keys", map[string]any{"deployer": deployer, "public_key": api.PublicKey(public)}).Want(http.StatusCreated)
	return receipt.KeyIDOf(public), func(payload receipt.Payload) *receipt.Receipt {
		draft, err := receipt.NewDraft(&payload)
		c.check(err)
		return draft.Seal(receipt.KeyIDOf(public), receipt.Signature(ed25519.Sign(private, draft.SignedBytes())))
	}
}

func (c *casebook) accept(chain *attest.Chain) api.Verdict {
	c.t.Helper()
	verdict := c.consumer.Verify(chain, "ok")
	c.equal(verdict.Reason, api.Reason(""))
	return verdict
}

func (c *casebook) deposit(receipts ...*receipt.Receipt) {
	c.t.Helper()
	c.consumer.Do("POST", "/receipts", api.Request{Bundle: &receipt.Bundle{Chain: receipts}}).Want(http.StatusCreated)
}

func (c *casebook) revoke(key receipt.KeyID) {
	c.t.Helper()
	c.Admin.Do("POST", "/admin/keys/"+key.String()+"/revoke", api.RevokeKey{Reason: "leaked"}).Want(http.StatusOK)
}

func (c *casebook) path(r *receipt.Receipt, rest string) string {
	return "/receipts/" + r.ID.String() + rest
}

func (c *casebook) history(r *receipt.Receipt, query string) api.History {
	c.t.Helper()
	return servertest.Decode[api.History](c.consumer.Do("GET", c.path(r, "/history"+query), nil), http.StatusOK)
}

// wantHistory takes a word for each item, and then one for the whole.
func (c *casebook) wantHistory(r *receipt.Receipt, query string, want ...string) {
	c.t.Helper()
	history := c.history(r, query)
	var got []string
	for _, item := range history.Items {
		switch {
		case !item.Found:
			got = append(got, "missing")
		case item.Reason == "" && item.Intact:
			got = append(got, "holds")
		case item.Intact:
			got = append(got, string(item.Reason)+", intact")
		default:
			got = append(got, string(item.Reason))
		}
	}
	whole := map[[3]bool]string{{true, true, false}: "valid", {true, false, false}: "complete", {false, false, true}: "incomplete"}
	c.equal(append(got, whole[[3]bool{history.Complete, history.Valid, history.Note != nil}]), want)
}

// descendants reads every page, and calls between after each.
func (c *casebook) descendants(r *receipt.Receipt, limit int, between ...func()) (ids []receipt.Hash) {
	c.t.Helper()
	for cursor := ""; ; {
		path := c.path(r, fmt.Sprintf("/descendants?limit=%d%s", limit, cursor))
		page := servertest.Decode[api.Page[api.StoredReceipt]](c.responder.Do("GET", path, nil), http.StatusOK)
		for _, item := range page.Items {
			c.equal(item.Receipt.ID, item.ReceiptID)
			ids = append(ids, item.ReceiptID)
		}
		if page.NextCursor == nil {
			return ids
		}
		c.equal(len(page.Items), limit)
		cursor = "&cursor=" + *page.NextCursor
		for _, act := range between {
			act()
		}
	}
}

func (c *casebook) leaves(chains ...*attest.Chain) (ids []receipt.Hash) {
	for _, chain := range chains {
		ids = append(ids, chain.Leaf().ID)
	}
	return ids
}
