//go:build fixture

package upgrade_test

import (
	"fmt"
	"time"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

// fullHistory stores something of every kind.
func fullHistory(r *recorder) {
	r.enrol("billing", api.RoleConsumer)
	r.enrol("shipping", api.RoleConsumer)
	r.enrol("on-call", api.RoleResponder)
	r.signIn("on-call")
	acme, globex := r.pin("acme"), r.pin("globex")

	r.recordChains(acme, globex)
	r.recordStreams(acme)
	r.recordLaxAccepts(acme, globex)
	r.recordContent(acme)
	r.recordRegistry(acme)

	r.pauseLog()
	r.recordRevocation("a queued")
	r.recordAccept("a queued accept", r.sign(acme, nil))
	for _, query := range []string{"", "?accepted=false", "?deployer=globex", "?tool=search", "?tenant_id=t2", "?reason=key_revoked"} {
		r.read("on-call", "/verdicts"+query, 200)
	}
	r.read("on-call", "/keys/"+globex.KeyID.String()+"/impact", 200)
	r.recordLists()
}

// restoredHistory is that of a database that the release had already restored once.
func restoredHistory(r *recorder) {
	r.enrol("billing", api.RoleConsumer)
	acme := r.pin("acme")
	r.recordAccept("an accept before the restore", r.sign(acme, nil))
	r.recordRevocation("an early")

	must.Do(r.server.Stop())
	run(r.t, r.command("restored"))
	// The fence would refuse every receipt of the fixture, since all are dated 2020.
	execute(r.t, r.databaseURL, "UPDATE replay_bounds SET restored_at = '2019-01-01Z'")
	r.serve()

	r.recordAccept("an accept after the restore", r.sign(acme, nil))
	r.probe("a leaf from before the fence", "billing", r.sign(acme, nil, Set("created_at", "2018-01-01T00:00:00Z")).Request(), api.PredatesRestore, "")
	r.probe("a leaf from after the fence", "billing", r.sign(acme, nil).Request(), accepted, "")
	r.read("billing", "/verdicts", 200)
	r.recordLists()
}

func (r *recorder) pin(deployer string) *Key {
	key := r.issuer.NewKey(deployer)
	r.as("admin").Do("POST", "/admin/keys", Object{"deployer": deployer, "public_key": key.PublicKey}).Want(201)
	return key
}

var longLived = Set("expires_at", "2100-01-01T00:00:00Z")

// sign has the parent co-sign where the edge needs that.
func (r *recorder) sign(key *Key, parent *Receipt, edits ...Edit) *Receipt {
	design := receipt.LinkedList
	if parent != nil && parent.Key.Deployer != key.Deployer {
		design = receipt.SignedDAG
	}
	return r.issuer.Sign(key, parent, design, longLived, All(edits...))
}

func (r *recorder) recordAccept(name string, leaf *Receipt) {
	id := r.verify(name, leaf.Request(), accepted)
	r.probe(name+" is spent", "billing", leaf.Request(), api.NonceReplayed, id)
}

func (r *recorder) recordRevocation(which string) {
	leaked := r.pin("initech")
	r.verify("an accept before "+which+" revocation", r.sign(leaked, nil).Request(), accepted)
	r.as("admin").Do("POST", "/admin/keys/"+leaked.KeyID.String()+"/revoke", Object{"reason": "leaked"}).Want(200)
	r.verify("a rejection after "+which+" revocation", r.sign(leaked, nil).Request(), api.KeyRevoked)
	r.probe(which+" revocation holds", "billing", r.sign(leaked, nil).Request(), api.KeyRevoked, "")
}

func (r *recorder) recordChains(acme, globex *Key) {
	root := r.sign(acme, nil, Set("attributes", Object{"note": "naïve \u0000", "tiny": 1e-300}))
	r.recordAccept("a root", root)
	r.verify("a replay", root.Request(), api.NonceReplayed)
	r.probe("another consumer may still accept it", "shipping", root.Request(), accepted, "")
	r.probe("its nonce stays bound", "billing", r.sign(acme, nil, Set("nonce", root.Payload["nonce"])).Request(), api.NonceConflict, "")

	r.recordAccept("a v2 Merkle chain", r.issuer.Sign(acme, r.sign(acme, nil, V2), receipt.Merkle, longLived, V2))
	coSigned := r.sign(globex, root, CoSignedBy(acme, globex, r.pin("notary")))
	r.recordAccept("a third-party co-signer", coSigned)
	r.read("billing", "/receipts/"+coSigned.ID+"/history", 200)
	r.read("on-call", "/receipts/"+root.ID+"/descendants", 200)

	keyed := r.sign(acme, nil).Request(Object{"idempotency_key": "order-1"})
	r.probe("a retry gets the first verdict", "billing", keyed, accepted, r.verify("an idempotency key", keyed, accepted))

	parent := r.sign(acme, nil, Set("max_children", 1))
	r.verify("an only child", r.sign(acme, parent).Request(), accepted)
	r.verify("a child too many", r.sign(acme, parent).Request(), api.FanoutExceeded)
	r.probe("the child stays counted", "billing", r.sign(acme, parent).Request(), api.FanoutExceeded, "")

	r.verify("other bytes", r.sign(acme, nil).Request(Object{"output": "other"}), api.OutputMismatch)
	r.verify("an edited receipt", root.Tampered(Set("system_id", "other")).Request(), api.SignatureInvalid)
	r.verify("a malformed receipt", r.sign(acme, nil, Set("nonce", 1)).Request(), api.MalformedReceipt)
	r.verify("an unmet demand", r.sign(acme, nil).Request(Object{"expect.deployer": "globex"}), api.ExpectationFailed)
}

var asSegment = Object{"expect.binding_scope": "per_n_tokens"}

// recordStreams leaves a stream half read, under a parent that allows no other child.
func (r *recorder) recordStreams(acme *Key) {
	parent := r.sign(acme, nil, Set("max_children", 1))
	var segments []*Receipt
	var previous *Receipt
	for i := range 4 {
		previous = r.sign(acme, parent, Segment("chat", previous, i == 3))
		segments = append(segments, previous)
	}
	r.verify("a first segment", segments[0].Request(asSegment), accepted)
	id := r.verify("a second segment", segments[1].Request(asSegment), accepted)
	r.probe("a segment is spent", "billing", segments[1].Request(asSegment), api.NonceReplayed, id)
	r.probe("a stream keeps its order", "billing", segments[3].Request(asSegment), api.SegmentOutOfOrder, "")
	r.probe("a stream goes on", "billing", segments[2].Request(asSegment), accepted, "")
	r.probe("a stream ends", "billing", segments[3].Request(asSegment), accepted, "")
	r.probe("a stream stays counted", "billing", r.sign(acme, parent).Request(), api.FanoutExceeded, "")
}

// recordLaxAccepts records what the first version of the rules accepted, and
// later ones reject. Such verdicts must still prove and audit clean. A release
// with later rules records its rejections here instead.
func (r *recorder) recordLaxAccepts(acme, globex *Key) {
	r.verify("a segment with no expect.binding_scope", r.sign(acme, nil, Segment("piece", nil, false)).Request(), accepted)
	r.verify("a v2 piece with no expect.binding_scope", r.sign(acme, nil, V2, Set("binding_scope", "per_n_tokens")).Request(), accepted)

	source := r.sign(globex, nil)
	join := r.sign(acme, nil, Set("depends_on", []string{source.ID}))
	r.verify("a join under expect.deployers",
		join.Request(Object{"bundle.auxiliary_chains": [][]*Receipt{source.Chain()}, "expect.deployers": []string{"acme"}}), accepted)
	r.read("billing", "/receipts/"+join.ID+"/history", 200)

	moved := r.sign(acme, r.sign(acme, nil, Set("context.tenant_id", "t1")), Set("context.tenant_id", "t2"))
	r.verify("a child that changed tenant", moved.Request(Object{"expect.tenant_id": "t2"}), accepted)

	parent := r.sign(acme, nil, Set("max_children", 1))
	for i := range 2 {
		rival := r.sign(acme, parent, Segment("rivals", nil, true))
		r.verify(fmt.Sprint("rival segment ", i, " under max_children"), r.sign(acme, rival).Request(), accepted)
	}
}

func (r *recorder) recordContent(acme *Key) {
	retain := Object{"retain": true}
	prompt := r.sign(acme, nil, Input())
	r.as("billing").Do("POST", "/receipts", prompt.Request(retain)).Want(201)
	answer := r.sign(acme, r.sign(acme, r.sign(acme, prompt, Call("a", "allow")), Result("a")), Answer(1))
	r.verify("a turn with retained content", answer.Request(retain), accepted)
	r.read("billing", "/receipts/"+answer.ID+"/replay", 200)
	r.read("billing", "/verdicts?output_hash="+Sum(prompt.Output), 200)

	erased := r.sign(acme, nil)
	r.verify("content that was then erased", erased.Request(retain), accepted)
	r.as("billing").Do("DELETE", "/receipts/"+erased.ID+"/content", nil).Want(204)
	r.read("billing", "/receipts/"+erased.ID+"/replay", 404)
	r.read("billing", "/receipts/"+erased.ID, 200)

	deposited := r.sign(acme, nil)
	r.as("billing").Do("POST", "/receipts", deposited.Request()).Want(201)
	r.read("on-call", "/deposits", 200)
	r.probe("a deposit spent nothing", "billing", deposited.Request(), accepted, "")
}

func (r *recorder) recordRegistry(acme *Key) {
	admin := r.as("admin")
	r.recordRevocation("a signed")

	retired := r.pin("acme")
	admin.Do("POST", "/admin/keys/"+retired.KeyID.String()+"/retire", Object{"not_after": r.issuer.Time(time.Hour)}).Want(200)
	late := r.sign(retired, nil, Set("created_at", r.issuer.Time(2*time.Hour)))
	r.verify("a key after its retirement", late.Request(), api.KeyNotValid)
	r.probe("a retirement holds", "billing", late.Request(), api.KeyNotValid, "")
	r.probe("what a retired key signed before still verifies", "billing", r.sign(retired, nil).Request(), accepted, "")

	contractor, suspended := r.pin("contractor"), r.pin("umbrella")
	admin.Do("PATCH", "/admin/deployers/contractor", Object{"may_root": false, "require_consent": false}).Want(200)
	admin.Do("PATCH", "/admin/deployers/umbrella", Object{"suspended": true}).Want(200)
	waived := r.issuer.Sign(acme, r.sign(contractor, r.sign(acme, nil)), receipt.LinkedList, longLived)
	r.verify("waived consent", waived.Request(), accepted)
	r.probe("a deployer's policy holds", "billing", r.sign(contractor, nil).Request(), api.RootNotAllowed, "")
	r.probe("a suspension holds", "billing", r.sign(suspended, nil).Request(), api.DeployerSuspended, "")

	admin.Do("DELETE", "/admin/tokens/"+r.enrol("former-admin", api.RoleAdmin).ID.String(), nil).Want(204)
	r.read("former-admin", "/admin/keys", 401)
}

func (r *recorder) recordLists() {
	for _, list := range []string{"keys", "deployers", "tokens", "events"} {
		r.read("admin", "/admin/"+list, 200)
	}
}
