package console_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

// A scene is a server on which acme delegated to globex, and globex to initech.
// billing accepted an invoice, and rejected one that a thief of initech's key attached.
type scene struct {
	*servertest.Server
	*Issuer
	billing, responder    *servertest.Caller
	acme, globex, initech *Key
	order, invoice        *Receipt
	accepted, rejected    string // addresses
}

func newScene(t *testing.T, edits ...func(*server.Config)) *scene {
	s := &scene{Server: servertest.Start(t, edits...), Issuer: New(1, time.Now())}
	s.billing, s.responder = s.Admin.Enrol("billing", api.RoleConsumer), s.Admin.Enrol("on-call", api.RoleResponder)
	s.acme, s.globex, s.initech = s.pin("acme"), s.pin("globex"), s.pin("initech")
	plan := s.Sign(s.acme, nil, receipt.LinkedList, Set("system_id", "planner"))
	s.order = s.Sign(s.globex, plan, receipt.SignedDAG, Set("system_id", "buyer"))
	s.invoice = s.Sign(s.initech, s.order, receipt.SignedDAG, Set("system_id", "invoicer"), Set("context", Object{"request_id": "order-7"}))
	s.accepted = s.verify(s.invoice.Request(Object{"retain": true}), "")
	s.rejected = s.verify(s.Sign(s.initech, s.order, receipt.LinkedList, Set("system_id", "invoicer")).Request(), api.CosignatureRequired)
	return s
}

func (s *scene) pin(deployer string) *Key {
	key := s.NewKey(deployer)
	s.Admin.Do("POST", "/admin/keys", Object{"deployer": deployer, "public_key": key.PublicKey}).Want(http.StatusCreated)
	return key
}

// verify returns the address of the verdict's page.
func (s *scene) verify(request Object, want api.Reason) string {
	verdict := servertest.Decode[api.Verdict](s.billing.Do("POST", "/verify", JSON(request)), http.StatusOK, http.StatusUnprocessableEntity)
	if verdict.Reason != want {
		s.billing.T.Fatalf("got %q, want %q: %s", verdict.Reason, want, verdict.Detail)
	}
	return "/console/verdicts/" + verdict.ID.String()
}

func (s *scene) extend(r *Receipt, key *Key, edits ...Edit) *Receipt {
	for _, edit := range edits {
		r = s.Sign(key, r, receipt.LinkedList, edit)
	}
	return r
}

// trace is a turn under the order, with one allowed call and one denied.
func (s *scene) trace(query string) *Receipt {
	return s.extend(s.order, s.globex, Input(), All(Call("1", "allow"), Set("event.arguments.query", query)), Result("1"), Call("2", "deny"), Answer(2))
}

// join has two branches that leave the order and come back, one on a waived edge.
func (s *scene) join() Object {
	s.Admin.Do("PATCH", "/admin/deployers/initech", Object{"require_consent": false}).Want(http.StatusOK)
	left := s.Sign(s.acme, s.order, receipt.SignedDAG, Set("system_id", "pricer"))
	right := s.extend(s.order, s.globex, Set("system_id", "scout"), Set("system_id", "checker"))
	merged := s.Sign(s.acme, s.invoice, receipt.LinkedList, Set("system_id", "merger"), Set("depends_on", []string{left.ID, right.ID}))
	return merged.Request(Object{"bundle.auxiliary_chains": [][]*Receipt{left.Chain(), right.Chain()}})
}

// long has this many receipts, of which the middle one is expired if broken is set.
func (s *scene) long(length int, broken bool) *Receipt {
	r := s.order
	for position := 2; position < length; position++ {
		edit := All()
		if broken && position == length/2 {
			edit = All(Set("created_at", s.Time(-time.Hour)), Set("expires_at", s.Time(-time.Minute)))
		}
		r = s.extend(r, s.globex, edit)
	}
	return r
}

// hostile tries to leave an element, an attribute and a text area, to run, and to reverse or hide text.
const hostile = "\"'></textarea></title><script>window.ran=1</script><img src=x onerror=window.ran=1>\u202e\u200b\u3164{{.}}"

// spelt is how that must read on a page.
const spelt = `"'></textarea></title><script>window.ran=1</script><img src=x onerror=window.ran=1>\u202e\u200b\u3164{{.}}`

// poison puts hostile text in every free field, and returns the pages that show them, with the trace's leaf.
func (s *scene) poison() (pages []string, leaf *Receipt) {
	s.billing = s.Admin.Enrol(hostile, api.RoleConsumer)
	key, scoped := s.pin(hostile), s.NewKey(hostile)
	s.Admin.Do("POST", "/admin/keys", Object{"deployer": hostile, "public_key": scoped.PublicKey, "system_id": hostile, "tenant_id": hostile}).Want(http.StatusCreated)
	s.Admin.Do("POST", "/admin/keys/"+scoped.KeyID.String()+"/revoke", Object{"reason": hostile}).Want(http.StatusOK)
	s.Admin.Do("PATCH", "/admin/deployers/"+url.PathEscape(hostile), Object{"require_consent": false, "reason": hostile}).Want(http.StatusOK)
	everywhere := All(
		Set("system_id", hostile), Set("instance_id", hostile), Set("certifications", []string{hostile}), Set("attributes", Object{hostile: hostile}),
		Set("context", Object{"request_id": hostile, "trace_id": hostile, "tenant_id": hostile, "actor_id": hostile}),
		Set("audience", []string{hostile}), Releasing(hostile),
	)
	call := All(Call(hostile, "allow"), Set("event.references", []Object{{"sha256": Sum(""), "label": hostile}}),
		Set("event.tool", Object{"name": hostile, "version": hostile, "endpoint": "javascript:window.ran=1//" + hostile, "scope": hostile}),
		Set("event.policy", Object{"id": hostile, "version": hostile, "decision": "allow", "rule": hostile, "consent": hostile}))
	root := s.Sign(key, s.order, receipt.SignedDAG, everywhere)
	leaf = s.extend(root, key, All(Input(), everywhere), All(call, everywhere), All(Result(hostile), everywhere), All(Answer(1), everywhere))
	segment := s.extend(root, key, All(Segment(hostile, nil, false), everywhere))
	other := s.trace("chairs")
	s.verify(other.Request(), "")
	return []string{
		s.verify(leaf.Request(Object{"retain": true, "expect": Object{"deployer": hostile}}), ""),
		s.verify(segment.Request(Object{"expect": Object{"binding_scope": "per_n_tokens"}}), ""),
		s.verify(leaf.Request(Object{"expect": Object{"root_deployer": hostile}}), api.ExpectationFailed),
		s.verify(leaf.Tampered(Set(strings.ReplaceAll(hostile, ".", ""), hostile)).Request(), api.MalformedReceipt),
		"/console/receipts/" + leaf.ID, "/console/receipts/" + root.ID, "/console/compare?left=" + leaf.ID + "&right=" + other.ID,
		"/console/keys/" + key.KeyID.String() + "/revoke", "/console/keys/" + scoped.KeyID.String(),
		"/console/deployer?name=" + url.QueryEscape(hostile), "/console/search?q=" + url.QueryEscape(hostile),
		"/console", "/console/keys", "/console/deployers", "/console/changes", "/console/tokens",
	}, leaf
}
