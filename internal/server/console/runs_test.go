package console_test

import (
	"fmt"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

// run is a turn of one request, with one call whose long argument ends in a word.
func (s *scene) run(request, word string) *Receipt {
	call := All(Call("1", "allow"), Set("event.arguments.query", strings.Repeat("Find the price. ", 60)+word+" only."))
	context := Set("context", Object{"request_id": request})
	return s.extend(s.order, s.globex, All(Input(), context), All(call, context), All(Result("1"), context), All(Answer(1), context))
}

// busy is the order's delegation, and a turn of 142 steps.
func (s *scene) busy() *Receipt {
	r := s.extend(s.order, s.globex, Input())
	for i := range 70 {
		id := fmt.Sprint(i)
		r = s.extend(r, s.globex, All(Call(id, "allow"), Set("event.arguments.query", "item "+id+".")), Result(id))
	}
	return s.extend(r, s.globex, Answer(70))
}

// teamwork has a branch in which initech calls a tool, and which globex joins.
func (s *scene) teamwork() Object {
	handedOver := s.Sign(s.initech, s.order, receipt.SignedDAG, Set("system_id", "pricer"))
	priced := s.extend(handedOver, s.initech, Input(), All(Call("1", "allow"), Set("event.arguments.query", "list price")), Result("1"), Answer(1))
	joined := s.extend(s.order, s.globex, All(Set("system_id", "merger"), Set("depends_on", []string{priced.ID})))
	return joined.Request(Object{"bundle.auxiliary_chains": [][]*Receipt{priced.Chain()}})
}

func TestRunsAreComparedByAnyOfTheirIDs(t *testing.T) {
	s := newScene(t)
	compare := func(left, right string) *servertest.Reply {
		return s.responder.Do("GET", "/compare?"+url.Values{"left": {left}, "right": {right}}.Encode(), nil)
	}
	request := uuid.NewString() // It looks like a verdict's id.
	good, bad := s.run("orders/../1", "chairs"), s.run(request, "bütten")
	accepted := path.Base(s.verify(good.Request(), ""))
	s.verify(bad.Request(Object{"output": "another"}), api.OutputMismatch)
	rejected := path.Base(s.verify(bad.Request(Object{"expect": Object{"deployer": "acme"}}), api.ExpectationFailed))
	for _, ids := range [][2]string{{good.ID, rejected}, {" " + accepted + "\n", rejected}, {"orders/../1", request}} {
		c := servertest.Decode[api.Comparison](compare(ids[0], ids[1]), 200)
		if c.Valid || !c.Complete || c.Left.ReceiptID.String() != good.ID || c.Right.VerdictID.String() != rejected ||
			c.Right.Reason != api.ExpectationFailed || c.Right.OlderVerdicts != (ids[1] == request) {
			t.Fatalf("%q gives %+v", ids, c)
		}
		var shown []string
		for _, step := range c.Steps {
			for _, argument := range step.Arguments {
				shown = append(shown, fmt.Sprintf("%s %v %s", argument.Name, *argument.Left, argument.Right.Differing))
			}
		}
		if want := `[query {…nd the price. Find the price.  chairs  only."} bütten]`; fmt.Sprint(shown) != want {
			t.Errorf("got %s, want %s", shown, want)
		}
	}
	compare(rejected, bad.ID).Want(404) // A rejected receipt never passes for a stored one.
	compare(accepted, "no such request").Want(404)
	compare(accepted, " ").Want(400)
	s.billing.Do("GET", "/compare?left="+accepted+"&right="+accepted, nil).Want(403)

	for _, last := range []any{nil, good.Chain()[0]} {
		verdict := servertest.Decode[api.Verdict](s.billing.Do("POST", "/verify", JSON(Object{"bundle": Object{"chain": []any{good.Chain()[0], s.order, last}}, "output": ""})), 422)
		if c := servertest.Decode[api.Comparison](compare(verdict.ID.String(), verdict.ID.String()), 200); c.Identical() {
			t.Errorf("a %s chain that was cut short passes for whole", verdict.Reason)
		}
	}
	compare(accepted, path.Base(s.verify(Object{"bundle": Object{"chain": []any{7}}, "output": ""}, api.MalformedReceipt))).Want(422)
}

func TestATimelineCrossesCompaniesAndBranches(t *testing.T) {
	s := newScene(t)
	u := signedIn(t, s.billing)
	u.get(s.verify(s.teamwork(), "")).want(200, "from the left: acme, globex, initech", "takes over from globex / buyer #1, co-signed", "list price", "joins initech /")
	u.get(s.accepted).lacks("Timeline")
}

func TestAFailureInABranchNamesThatBranchsDeployer(t *testing.T) {
	s := newScene(t)
	branch := s.Sign(s.NewKey("stranger"), s.order, receipt.SignedDAG)
	merged := s.extend(s.order, s.globex, Set("depends_on", []string{branch.ID}))
	s.verify(merged.Request(Object{"bundle.auxiliary_chains": [][]*Receipt{branch.Chain()}}), api.KeyUnknown)
	responder := signedIn(t, s.responder)
	responder.get("/console/search?failed_deployer=stranger").want(200, "1 verdict", "Failed at 1 deployer", "stranger claimed")
	responder.get("/console/search?failed_deployer=globex").want(200, "No verdict matches")
	responder.get("/console/export?format=csv&reason=key_unknown").want(200, "stranger")
}
