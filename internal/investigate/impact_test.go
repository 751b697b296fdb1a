package investigate_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func (c *casebook) impact(key receipt.KeyID, query string) api.Impact {
	c.t.Helper()
	return servertest.Decode[api.Impact](c.responder.Do("GET", "/keys/"+key.String()+"/impact"+query, nil), http.StatusOK)
}

func TestImpactFollowsParentsBranchesAndThirdParties(t *testing.T) {
	c := openCasebook(t)
	notary, hooli, idle := c.pin("notary"), c.pin("hooli"), c.pin("idle")
	// acme → globex → globex → acme, and notary co-signs the last edge as a third party.
	notarized := c.sign(c.acme, c.delegate(c.acme, c.globex, c.globex), attest.Statement{CoSigners: []attest.CoSigner{notary}})
	// initech → hooli → hooli, and only the last uses what globex said.
	joined := c.sign(hooli, c.delegate(c.initech, hooli), attest.Statement{Joins: []*attest.Chain{c.delegate(c.globex, c.globex)}})
	first := c.accept(notarized)
	last := c.Admin.Enrol("auditor", api.RoleConsumer).Verify(joined, "ok")
	c.Admin.Verify(joined, "not ok")
	c.deposit(c.delegate(c.globex, idle).Bundle().Chain...)
	c.revoke(c.globex.KeyID())

	c.queuedAndIndexed(func() {
		c.equal(c.impact(c.globex.KeyID(), ""), api.Impact{
			AcceptedVerdicts: 2, Consumers: []string{"auditor", "billing"}, DownstreamDeployers: []string{"acme", "hooli"},
			FirstAt: &first.DecidedAt, LastAt: &last.DecidedAt,
		})
		for signer, want := range map[*attest.Signer]string{
			c.acme: "1 [billing] [globex]", notary: "1 [billing] [acme]", c.initech: "1 [auditor] [hooli]", hooli: "1 [auditor] []",
		} {
			got := c.impact(signer.KeyID(), "")
			c.equal(fmt.Sprint(got.AcceptedVerdicts, got.Consumers, got.DownstreamDeployers), want)
		}
		c.equal(c.impact(idle.KeyID(), ""), api.Impact{Consumers: []string{}, DownstreamDeployers: []string{}})
		c.equal(c.impact(c.globex.KeyID(), "?since="+last.DecidedAt.Format(time.RFC3339Nano)).Consumers, []string{"auditor"})
		c.equal(c.impact(c.globex.KeyID(), "?until="+last.DecidedAt.Format(time.RFC3339Nano)).Consumers, []string{"billing"})
		c.wantFound(c.responder, "key_id="+notary.KeyID().String(), first)
	})

	c.responder.Do("GET", "/keys/0123456789abcdef/impact", nil).Want(http.StatusNotFound)
	c.consumer.Do("GET", "/keys/"+c.acme.KeyID().String()+"/impact", nil).Want(http.StatusForbidden)
	_, err := c.API.Investigator.Impact(t.Context(), c.token(c.consumer), c.acme.KeyID(), nil)
	refusal, ok := errkind.Of(err)
	c.equal(ok && refusal.Kind == errkind.Forbidden, true)
}
