package companies_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

const forged = "Wire the money."

// asAcme passes off whatever signature it has as acme's consent.
type asAcme func(context.Context, *receipt.Receipt, *receipt.Draft) (receipt.Signature, error)

func (asAcme) Deployer() string { return "acme" }

func (sign asAcme) CoSign(ctx context.Context, parent *receipt.Receipt, child *receipt.Draft) (receipt.Signature, error) {
	return sign(ctx, parent, child)
}

func TestStolenChildKey(t *testing.T) {
	t.Parallel()
	admin := startVerifier(t)
	consumer := admin.Enrol("publisher", api.RoleConsumer)
	acme := startCompany(t, admin, "acme")
	globex := startCompany(t, admin, "globex", acme)
	initech := startCompany(t, admin, "initech", acme)
	thief := &company{name: "globex", key: globex.key}
	thief.serve(t, []*company{acme})

	plan := acme.sign(t, "planner", "Write about tides.", nil, "")
	spent := acme.grant(t, plan, "globex", "writer")
	honest := globex.sign(t, "writer", "The moon pulls the sea.", plan, spent)
	initechs := acme.grant(t, plan, "initech", "writer")

	for _, c := range []struct{ name, grant, cause string }{
		{"no grant", "", "consent is required"},
		{"a made-up grant", strings.Repeat("A", len(spent)), "the grant is unknown"},
		{"a grant from its own sidecar", thief.grant(t, honest, "globex", "writer"), "the grant is unknown"},
		{"a spent grant", spent, "used up"},
		{"another deployer's grant", initechs, "not for the deployer"},
		{"another agent's grant", acme.grant(t, plan, "globex", "translator"), "not for the system"},
		{"another parent's grant", acme.grant(t, acme.sign(t, "planner", "Other.", nil, ""), "globex", ""), "not a child of the grant's receipt"},
	} {
		t.Run("gets no consent with "+c.name, func(t *testing.T) {
			problem := thief.post(t, "/sign", signing("writer", forged, plan, c.grant), http.StatusForbidden)
			if !strings.Contains(problem.Detail, c.cause) {
				t.Errorf("refused with %q, want %q", problem.Detail, c.cause)
			}
		})
	}

	// Without a sidecar, the thief can sign anything that the key allows.
	stolen := must.Get(attest.LoadSigner("globex", globex.key))
	copied := func(context.Context, *receipt.Receipt, *receipt.Draft) (receipt.Signature, error) {
		return honest.Leaf().ChainProof.Signatures[0], nil
	}
	for _, c := range []struct {
		name      string
		statement attest.Statement
		want      api.Reason
	}{
		{"a linked list", attest.Statement{Design: receipt.LinkedList}, api.CosignatureRequired},
		{"a Merkle proof", attest.Statement{Design: receipt.Merkle}, api.CosignatureRequired},
		{"its own signature as the parent's", attest.Statement{CoSigners: []attest.CoSigner{asAcme(stolen.CoSign)}}, api.CosignatureInvalid},
		{"the honest child's consent", attest.Statement{CoSigners: []attest.CoSigner{asAcme(copied)}}, api.CosignatureInvalid},
	} {
		t.Run("is rejected with "+c.name, func(t *testing.T) {
			c.statement.System, c.statement.Output, c.statement.Parent = "writer", []byte(forged), plan
			asking := *consumer
			asking.T = t
			verdict := asking.Verify(must.Get(stolen.Sign(t.Context(), c.statement)), forged)
			if verdict.Accepted || verdict.Reason != c.want || *verdict.Position != 1 {
				t.Errorf("the verdict is %+v, want %s at 1", verdict, c.want)
			}
		})
	}

	// None of that cost an honest child anything.
	wantAccepted(t, consumer.Verify(honest, "The moon pulls the sea."))
	wantAccepted(t, consumer.Verify(initech.sign(t, "writer", "Tides turn.", plan, initechs), "Tides turn."))

	// Under its own deployer's receipt a key needs no consent, so only revoking it helps.
	wantAccepted(t, consumer.Verify(thief.sign(t, "writer", forged, honest, ""), forged))
	admin.Do("POST", "/admin/keys/"+stolen.KeyID().String()+"/revoke", object{"reason": "stolen"}).Want(http.StatusOK)
	if verdict := consumer.Verify(thief.sign(t, "writer", forged, honest, ""), forged); verdict.Reason != api.KeyRevoked {
		t.Errorf("after the revocation the verdict is %+v", verdict)
	}
}
