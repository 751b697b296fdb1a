package verify_test

import (
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
)

const (
	cosigned = api.ConsentCosigned
	month    = 30 * 24 * time.Hour
	awkward  = "é 日本 😀 <&> \u2028 \u007f"
)

// receiptScenes cover the form, key, revocation, signature, validity, output,
// expectation and nonce checks.
var receiptScenes = scenes{
	"text outside ASCII, in both versions": func(s *scene) {
		s.accepts(s.across(dag, Set("system_id", awkward)).Request(), cosigned, cosigned)
		s.accepts(s.across(dag, Set("system_id", awkward), V2).Request(), cosigned, cosigned)
	},
	"numbers, nulls and U+0000 in attributes": func(s *scene) {
		s.accepts(s.root(Set("attributes", jsontext.Value(`{"a":10.0,"b":1e-7,"c":-0,"d":{},"e":null,"f":"\u0000"}`))).Request())
	},
	"a time with an offset and nanoseconds": func(s *scene) {
		s.accepts(s.root(Set("created_at", "2027-01-02T14:29:59.123456789+05:30")).Request())
	},
	"hex in upper case": func(s *scene) {
		root := s.root()
		leaf := s.under(root, Set("chain_proof.prev_hash", strings.ToUpper(root.ID)))
		leaf.Signature, leaf.KeyID = strings.ToUpper(leaf.Signature), strings.ToUpper(leaf.KeyID)
		s.accepts(leaf.Request())
	},
	"an unknown member": func(s *scene) { s.rejects(s.across(dag, Set("max_spend", 5)).Request(), api.MalformedReceipt, 2) },
	"a null left out":   func(s *scene) { s.rejects(s.root(Set("max_children", Absent)).Request(), api.MalformedReceipt, 0) },
	"an audience in v2": func(s *scene) {
		s.rejects(s.root(V2, Set("audience", []string{"billing"})).Request(), api.MalformedReceipt, 0)
	},
	"a baseline design": func(s *scene) { s.rejects(s.Sign(s.acme, nil, "naive_sig").Request(), api.MalformedReceipt, 0) },
	"tokens, no segment": func(s *scene) {
		s.rejects(s.root(Set("binding_scope", "per_n_tokens")).Request(), api.MalformedReceipt, 0)
	},
	"a lifetime of zero": func(s *scene) { s.rejects(s.root(Set("expires_at", s.Time(0))).Request(), api.MalformedReceipt, 0) },
	"an integer that a double would round": func(s *scene) {
		s.rejects(s.root(Set("attributes.n", jsontext.Value("9007199254740993"))).Request(), api.MalformedReceipt, 0)
	},
	"each check covers the chain before the next begins": func(s *scene) {
		s.acme.Status = api.StatusRevoked
		s.rejects(s.across(dag, Set("nonce", "short")).Request(), api.MalformedReceipt, 2)
	},

	"a key that was never pinned": func(s *scene) {
		s.Keys = s.Keys[:2]
		s.rejects(s.across(dag).Request(), api.KeyUnknown, 2)
	},
	"another deployer's key": func(s *scene) { s.rejects(s.root(Set("deployer", "bolt")).Request(), api.KeyUnknown, 0) },
	"the start of a key's window": func(s *scene) {
		s.acme.NotBefore = &now
		s.accepts(s.root().Request())
		s.rejects(s.root(Set("created_at", s.Time(-time.Nanosecond))).Request(), api.KeyNotValid, 0)
	},
	"a retired key's window": func(s *scene) {
		s.acme.Status, s.acme.NotAfter = api.StatusRetired, new(now.Add(-time.Minute))
		s.accepts(s.root(Set("created_at", s.Time(-time.Minute-time.Nanosecond))).Request())
		s.rejects(s.root(Set("created_at", s.Time(-time.Minute))).Request(), api.KeyNotValid, 0)
	},
	"a key for one system": func(s *scene) {
		s.acme.SystemID = new("agent")
		s.accepts(s.root().Request())
		s.rejects(s.root(Set("system_id", "Agent")).Request(), api.KeyOutOfScope, 0)
	},
	"a key for one tenant": func(s *scene) {
		s.acme.TenantID = new("north")
		s.accepts(s.root(Set("context.tenant_id", "north")).Request())
		s.rejects(s.root(Set("context.tenant_id", "south")).Request(), api.KeyOutOfScope, 0)
		s.rejects(s.root().Request(), api.KeyOutOfScope, 0)
	},
	"an ancestor's key revoked": func(s *scene) {
		s.bolt.Status = api.StatusRevoked
		s.rejects(s.across(dag).Request(), api.KeyRevoked, 1)
	},
	"a receipt backdated to before the revocation": func(s *scene) {
		s.acme.Status, s.acme.RevokedAt = api.StatusRevoked, &now
		s.rejects(s.root(Set("created_at", s.Time(-24*time.Hour))).Request(), api.KeyRevoked, 0)
	},
	"a suspended deployer": func(s *scene) {
		s.Deployers = []api.Deployer{{Name: "bolt", RequireConsent: true, MayRoot: true, Suspended: true}}
		s.rejects(s.across(dag).Request(), api.DeployerSuspended, 1)
	},

	"a payload changed after signing": func(s *scene) {
		s.rejects(s.across(dag).Tampered(Releasing("pay the thief")).Request(), api.SignatureInvalid, 2)
	},
	"an optional null added, or removed": func(s *scene) {
		s.rejects(s.root().Tampered(Set("audience", nil)).Request(), api.SignatureInvalid, 0)
		s.rejects(s.root(Set("audience", nil)).Tampered(Set("audience", Absent)).Request(), api.SignatureInvalid, 0)
	},
	"a signature over the other version's bytes": func(s *scene) {
		r := s.root(Set("system_id", awkward))
		r.Signature = s.acme.Sign(Canonical(r.Payload, "v2"))
		s.rejects(r.Request(), api.SignatureInvalid, 0)
	},
	"a good signature under another of the deployer's keys": func(s *scene) {
		r := s.root()
		s.accepts(r.Request())
		r.KeyID = s.NewKey("acme").KeyID.String()
		s.rejects(r.Request(), api.SignatureInvalid, 0)
	},

	"the edge of the leeway": func(s *scene) {
		s.accepts(s.root(Set("created_at", s.Time(time.Minute))).Request())
		s.rejects(s.root(Set("created_at", s.Time(time.Minute+time.Nanosecond))).Request(), api.NotYetValid, 0)
	},
	"expiry has no leeway, and binds ancestors too": func(s *scene) {
		old := Set("created_at", s.Time(-time.Hour))
		s.accepts(s.root(old, Set("expires_at", s.Time(time.Nanosecond))).Request())
		s.rejects(s.under(s.root(old, Set("expires_at", s.Time(0))), All()).Request(), api.Expired, 0)
	},
	"the longest lifetime": func(s *scene) {
		s.accepts(s.root(Set("expires_at", s.Time(month))).Request())
		s.rejects(s.root(Set("expires_at", s.Time(month+time.Nanosecond))).Request(), api.LifetimeExceeded, 0)
		s.rejects(s.root(Set("expires_at", "9999-12-31T23:59:59Z")).Request(), api.LifetimeExceeded, 0)
	},

	"each way to give an output": func(s *scene) {
		for _, output := range []Object{{"output_base64": "aG\r\nk="}, {"output_sha256": Sum("hi")}, {"outputs_hex": []string{"6869"}}} {
			s.accepts(s.root(Releasing("hi")).Request(Object{"output": Absent}, output))
		}
		s.accepts(s.root(Releasing("")).Request())
	},
	"an output with a newline added": func(s *scene) {
		s.rejects(s.across(dag, Releasing("hi")).Request(Object{"output": "hi\n"}), api.OutputMismatch, 2)
	},
	"an ancestor's output changed": func(s *scene) {
		s.rejects(s.across(dag, Releasing("hi")).Request(Object{"output": Absent, "outputs_hex": []any{nil, "00", "6869"}}), api.OutputMismatch, 1)
	},

	"an audience binds only a leaf": func(s *scene) {
		root := s.root(Set("audience", []string{"audit", "payroll"}))
		s.accepts(root.Request()).Consumer = "payroll"
		s.accepts(s.under(root, All()).Request())
		s.rejects(root.Request(), api.AudienceMismatch, 0)
	},
	"every expectation met": func(s *scene) {
		leaf := s.Sign(s.bolt, s.under(s.root(), All()), dag, Set("context", Object{"request_id": "r", "tenant_id": "t"}), Set("created_at", s.Time(-time.Second)))
		s.accepts(leaf.Request(Object{"expect": Object{
			"root_deployer": "acme", "deployers": []string{"acme", "bolt"}, "deployer": "bolt", "system_id": "agent",
			"binding_scope": "per_turn", "request_id": "r", "tenant_id": "t", "max_depth": 2, "max_age_seconds": 1,
		}}), api.ConsentNotNeeded, cosigned)
	},
	"each expectation missed": func(s *scene) {
		leaf := s.Sign(s.bolt, s.root(), dag, Set("created_at", s.Time(-time.Second)))
		for _, expect := range []Object{
			{"root_deployer": "bolt"}, {"deployers": []string{"bolt", "acme"}}, {"deployers": []string{"acme"}}, {"deployer": "acme"},
			{"system_id": "other"}, {"binding_scope": "per_session"}, {"request_id": "r"}, {"tenant_id": "t"}, {"event": "output"},
			{"max_depth": 0}, {"max_age_seconds": 0.999},
		} {
			s.rejects(leaf.Request(Object{"expect": expect}), api.ExpectationFailed, 1)
		}
	},
	"one nonce twice in a chain, under two keys": func(s *scene) {
		root := s.root()
		s.rejects(s.Sign(s.bolt, root, dag, Set("nonce", strings.ToUpper(root.Payload["nonce"].(string)))).Request(), api.NonceDuplicate, 1)
	},
}
