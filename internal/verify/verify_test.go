package verify_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/verify"
)

func TestTheDetailNamesAnEverydaySlip(t *testing.T) {
	w := newWorld(1)
	otherVersion := w.root(V2, Set("system_id", awkward))
	otherVersion.Signature = w.acme.Sign(Canonical(otherVersion.Payload, "v2-jcs"))
	slip := func(signed, given string) Object { return w.root(Releasing(signed)).Request(Object{"output": given}) }
	for want, request := range map[string]Object{
		"has a trailing newline":       slip("a", "a\r\n"),
		"lacks the trailing newline":   slip("a\n", "a"),
		"has CRLF line ends where":     slip("a\nb\n", "a\r\nb\r\n"),
		"has LF line ends where":       slip("a\r\nb", "a\nb"),
		"CRLF line ends and a":         slip("a\nb", "a\r\nb\r\n"),
		"byte-order mark":              slip("a", "\uFEFFa"),
		"the receipt signs " + Sum(""): slip("", "b"),
		"v2-jcs canonical bytes":       otherVersion.Request(),
	} {
		if got := plain.Judge(parse(request, verify.Act), w.Registry()).Detail; !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}

func TestEachPurposeLeavesOutOnlyItsOwnRules(t *testing.T) {
	w := newWorld(1)
	revoked := w.NewKey("acme")
	revoked.Status = api.StatusRevoked
	tail := func(leaf *Receipt) Object { return RequestFor(leaf.Chain()[1:]...) }
	for name, c := range map[string]struct {
		request   Object
		validFrom verify.Purpose
	}{
		"another audience":         {w.root(Set("audience", []string{"other"})).Request(), verify.Offline},
		"a prompt as the leaf":     {w.root(Input()).Request(), verify.Inspect},
		"a piece as the leaf":      {w.root(Segment("chat", nil, false)).Request(), verify.Inspect},
		"expired":                  {w.root(Set("created_at", w.Time(-time.Hour)), Set("expires_at", w.Time(0))).Request(), verify.Deposit},
		"below the root":           {tail(w.across(dag)), verify.Deposit},
		"below the root, in v2":    {tail(w.across(dag, V2)), verify.Deposit + 1},
		"below the root, unasked":  {tail(w.across(list)), verify.Deposit + 1},
		"a root that is not there": {With(tail(w.across(dag)), "expect.root_deployer", "bolt"), verify.Deposit + 1},
		"revoked":                  {w.Sign(revoked, nil, list).Request(), verify.Deposit + 1},
		"another output":           {w.root().Request(Object{"output": "other"}), verify.Deposit + 1},
	} {
		for purpose := range verify.Deposit + 1 {
			if result := plain.Judge(parse(c.request, purpose), w.Registry()); result.Valid != (purpose >= c.validFrom) {
				t.Errorf("%s, purpose %d: got %+v", name, purpose, result)
			}
		}
	}
}

func TestAReceiptBelowTheFloorIsExpiredWhateverTheClockSays(t *testing.T) {
	w := newWorld(1)
	request := parse(w.under(w.root(Set("expires_at", w.Time(time.Minute))), All()).Request(), verify.Act)
	state := verify.NewState(0)
	state.Floor = now.Add(time.Minute)
	if outcome := plain.Spend(request, uuid.New(), "").Decide(state); outcome.Kind != verify.BelowFloor || len(state.Claims) > 0 {
		t.Errorf("got %+v, with %d claims", outcome, len(state.Claims))
	}
	request.Floor = state.Floor
	if result := plain.Judge(request, w.Registry()); result.Reason != api.Expired || result.Position != 0 {
		t.Errorf("got %+v", result)
	}
}

func TestTheFactsDigestCoversAllThatThePredicateReads(t *testing.T) {
	seen := map[string]int{}
	for i, edit := range []func(*api.Key, *api.Deployer){
		func(*api.Key, *api.Deployer) {},
		func(k *api.Key, _ *api.Deployer) { k.KeyID[0]++ },
		func(k *api.Key, _ *api.Deployer) { k.PublicKey[0]++ },
		func(k *api.Key, _ *api.Deployer) { k.Deployer = "x" },
		func(k *api.Key, _ *api.Deployer) { k.Status = api.StatusRevoked },
		func(k *api.Key, _ *api.Deployer) { k.NotBefore = &now },
		func(k *api.Key, _ *api.Deployer) { k.NotAfter = &now },
		func(k *api.Key, _ *api.Deployer) { k.SystemID = new("") },
		func(k *api.Key, _ *api.Deployer) { k.TenantID = new("") },
		func(_ *api.Key, d *api.Deployer) { d.Name = "x" },
		func(_ *api.Key, d *api.Deployer) { d.RequireConsent = true },
		func(_ *api.Key, d *api.Deployer) { d.MayRoot = true },
		func(_ *api.Key, d *api.Deployer) { d.Suspended = true },
	} {
		facts := verify.Facts{Keys: []*api.Key{{}}, Deployers: []api.Deployer{{}}}
		edit(facts.Keys[0], &facts.Deployers[0])
		digest := fmt.Sprint(facts.Digest())
		if earlier, ok := seen[digest]; ok {
			t.Errorf("edits %d and %d give one digest", earlier, i)
		}
		seen[digest] = i
	}
}
