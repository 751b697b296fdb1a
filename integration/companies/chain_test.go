package companies_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
)

func TestHonestChainOfThreeCompanies(t *testing.T) {
	t.Parallel()
	admin := startVerifier(t)
	consumer := admin.Enrol("publisher", api.RoleConsumer)
	acme := startCompany(t, admin, "acme")
	globex := startCompany(t, admin, "globex", acme)
	initech := startCompany(t, admin, "initech", globex)

	plan := acme.sign(t, "planner", "Write about tides.", nil, "")
	first := acme.grant(t, plan, "globex", "researcher")
	notes := globex.sign(t, "researcher", "Tides follow the moon.", plan, first)
	second := globex.grant(t, notes, "initech", "writer")
	text := initech.sign(t, "writer", "The moon pulls the sea.", notes, second)

	verdict := consumer.Verify(text, "The moon pulls the sea.")
	wantAccepted(t, verdict)
	if want := []string{"acme root", "globex cosigned", "initech cosigned"}; !slices.Equal(links(verdict), want) {
		t.Errorf("the chain is %q, want %q", links(verdict), want)
	}

	// The answer comes home with no second handshake.
	final := acme.post(t, "/sign", object{"system_id": "editor", "output": "Approved.", "parent": plan, "joins": []any{text}}, http.StatusOK).Bundle
	wantAccepted(t, consumer.Verify(final, "Approved."))

	// A parent that is down gives an error, and no weaker receipt.
	unused := acme.grant(t, plan, "globex", "")
	acme.stop(t)
	globex.post(t, "/sign", signing("researcher", "Too late.", plan, unused), http.StatusBadGateway)

	for _, c := range []*company{acme, globex, initech} {
		for _, secret := range []string{c.token, first, second, unused, " moon"} {
			if strings.Contains(c.sidecar.Log(), secret) {
				t.Errorf("%s logged %q", c.name, secret)
			}
		}
	}
}
