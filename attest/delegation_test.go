package attest_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/attesttest"
	"github.com/verifierd/verifierd/receipt"
)

const quote = "Quote 100 chairs."

var receivedQuote = attest.ReceivedTask{Output: []byte(quote)}

func quoteTask(parent *attest.Chain) attest.Task {
	return attest.Task{Parent: parent, Deployer: "globex", System: "pricer", Output: []byte(quote)}
}

// sent returns the delegation as its child reads it.
func sent(d *attest.Delegation) *attest.Delegation {
	return must(attest.ParseDelegation(must(d.MarshalJSON())))
}

func closeTurn(signer *attest.Signer, parent *attest.Chain) *attest.Chain {
	return must(signer.Sign(ctx, attest.Statement{Parent: parent, Event: &receipt.Event{Type: receipt.EventOutput}}))
}

// expectingInputFrom makes the consumer a child that checks its task.
func expectingInputFrom(parent string, consumer *attesttest.Consumer) *attesttest.Consumer {
	consumer.Expect = &api.Expect{Event: new(receipt.EventInput), ParentDeployer: &parent}
	return consumer
}

func TestADelegationFromTaskToAnswer(t *testing.T) {
	context := receipt.Context{RequestID: "r", TraceID: "t", TenantID: "not inherited", ActorID: "not inherited"}
	plan := must(acme.Sign(ctx, attest.Statement{System: "planner", Context: context, Joins: []*attest.Chain{under(nil, notary)}}))
	delegation := must(acme.Delegate(ctx, quoteTask(plan)))

	turn := must(globex.BeginDelegatedTurn(ctx, sent(delegation), receivedQuote))
	input := turn.Chain()
	if got := input.Leaf().Context; got != (receipt.Context{RequestID: "r", TraceID: "t"}) {
		t.Errorf("the input's context is %+v", got)
	}
	if input.Leaf().OutputHash != delegation.Salt().Hash(receipt.Sum([]byte(quote))) {
		t.Error("the task is not salted")
	}
	child := expectingInputFrom("acme", newConsumer())
	if err := child.Accept(input, quote); err != nil {
		t.Fatal(err)
	}
	again := must(globex.Seal(ctx, sent(delegation), attest.ReceivedTask{OutputHash: new(receipt.Sum([]byte(quote)))}))
	if again.Leaf().JSON() != input.Leaf().JSON() {
		t.Error("sealing twice gave two receipts")
	}
	wantError(t, child.Accept(again, quote), "nonce_replayed")
	if err := child.Accept(must(globex.Seal(ctx, must(acme.Delegate(ctx, quoteTask(plan))), receivedQuote)), quote); err != nil {
		t.Errorf("the same task, delegated again: %v", err)
	}

	call := must(turn.Call(ctx, attest.ToolCall{Tool: search, Policy: allow}))
	must(call.Result(ctx, 200, attest.Statement{}))
	answer := must(turn.Output(ctx, attest.Statement{Output: []byte("7 EUR")}))
	wantAccepted(t, answer, "7 EUR")

	final := must(acme.Sign(ctx, attest.Statement{System: "editor", Parent: plan, Answers: []attest.Answer{{Delegation: sent(delegation), Chain: viaJSON(answer)}}}))
	wantAccepted(t, final, "")
	if got := final.Leaf().DependsOn; len(got) != 1 || got[0] != answer.Leaf().ID {
		t.Errorf("depends_on is %v", got)
	}
}

func TestDelegationBetweenScopedKeys(t *testing.T) {
	for _, deployer := range []string{"acme", "globex"} {
		planner, pricer := must(attest.GenerateSigner("acme")), must(attest.GenerateSigner(deployer))
		consumer := attesttest.NewConsumer()
		consumer.Pin("acme", planner.PublicKey()).SystemID = new("agent")
		scoped := consumer.Pin(deployer, pricer.PublicKey())
		scoped.SystemID = new("pricer")
		scoped.TenantID = new("t1")

		task := quoteTask(under(nil, planner))
		task.Deployer = deployer
		task.Context.TenantID = "t1"
		input := must(pricer.Seal(ctx, sent(must(planner.Delegate(ctx, task))), attest.ReceivedTask{Output: task.Output, Context: task.Context}))
		if err := consumer.Accept(closeTurn(pricer, viaJSON(input)), ""); err != nil {
			t.Errorf("under %s: %v", deployer, err)
		}
	}
}

func TestADelegationEndsNoLaterThanItsParentsBundle(t *testing.T) {
	long := must(acme.Sign(ctx, attest.Statement{System: "planner", Lifetime: 72 * time.Hour}))
	short := must(acme.Sign(ctx, attest.Statement{System: "planner", Lifetime: time.Hour}))
	for asked, want := range map[time.Duration]time.Duration{0: 24 * time.Hour, 48 * time.Hour: 48 * time.Hour} {
		task := quoteTask(long)
		task.Lifetime = asked
		if draft := must(acme.Delegate(ctx, task)).Draft(); draft.ExpiresAt.Sub(draft.CreatedAt) != want {
			t.Errorf("asking for %s gave %s", asked, draft.ExpiresAt.Sub(draft.CreatedAt))
		}
	}
	if draft := must(acme.Delegate(ctx, quoteTask(under(long, acme, short)))).Draft(); !draft.ExpiresAt.Equal(short.Leaf().ExpiresAt) {
		t.Errorf("it expires at %s", draft.ExpiresAt)
	}
}

func TestSealUsesTheKeyOfTheDraftsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		oldKey, currentKey := newKey(), newKey()
		plan := under(nil, acme)
		before := must(acme.Delegate(ctx, quoteTask(plan)))
		time.Sleep(time.Minute)
		rotation := time.Now()
		after := must(acme.Delegate(ctx, quoteTask(plan)))

		consumer := attesttest.NewConsumer(acme)
		consumer.Pin("globex", oldKey.Public().(ed25519.PublicKey)).NotAfter = &rotation
		consumer.Pin("globex", currentKey.Public().(ed25519.PublicKey)).NotBefore = &rotation
		unaware := must(attest.NewSigner("globex", currentKey, oldKey))
		signer := must(unaware.WithRotations(rotation))
		for _, delegation := range []*attest.Delegation{before, after} {
			if err := consumer.Accept(closeTurn(signer, must(signer.Seal(ctx, delegation, receivedQuote))), ""); err != nil {
				t.Error(err)
			}
		}
		wantError(t, consumer.Accept(closeTurn(unaware, must(unaware.Seal(ctx, before, receivedQuote))), ""), "key_not_valid")
		wantError(t, errorOf(unaware.WithRotations(rotation, rotation)), "needs an older key")
		three := must(attest.NewSigner("globex", currentKey, oldKey, newKey()))
		wantError(t, errorOf(three.WithRotations(rotation, rotation.Add(time.Hour))), "in order")
	})
}

func TestATaskSealedUnderTwoKeysIsOneTask(t *testing.T) {
	other := must(attest.GenerateSigner("globex"))
	delegation := must(acme.Delegate(ctx, quoteTask(under(nil, acme))))
	child := expectingInputFrom("acme", attesttest.NewConsumer(acme, globex, other))
	if err := child.Accept(must(globex.Seal(ctx, delegation, receivedQuote)), quote); err != nil {
		t.Fatal(err)
	}
	wantError(t, child.Accept(must(other.Seal(ctx, delegation, receivedQuote)), quote), "nonce_replayed")
}

func TestDelegateRefusals(t *testing.T) {
	for want, change := range map[string]func(*attest.Task){
		"needs a parent":   func(task *attest.Task) { task.Parent = nil },
		`of "globex"`:      func(task *attest.Task) { task.Parent = under(nil, globex) },
		"does not hold":    func(task *attest.Task) { task.Parent = under(nil, must(attest.GenerateSigner("acme"))) },
		"deployer":         func(task *attest.Task) { task.Deployer = "" },
		"system_id":        func(task *attest.Task) { task.System = "a\nb" },
		"not both":         func(task *attest.Task) { task.OutputHash = new(receipt.Hash) },
		"must be positive": func(task *attest.Task) { task.Lifetime = -time.Second },
		"expired": func(task *attest.Task) {
			task.Parent = must(acme.Sign(ctx, attest.Statement{System: "a", CreatedAt: time.Now().Add(-48 * time.Hour)}))
		},
		"allows no children": func(task *attest.Task) {
			task.Parent = must(acme.Sign(ctx, attest.Statement{System: "a", MaxChildren: new(int64(0))}))
		},
	} {
		task := quoteTask(under(nil, acme))
		change(&task)
		wantError(t, errorOf(acme.Delegate(ctx, task)), want)
	}
}

func TestSealRefusesAnotherTask(t *testing.T) {
	task := quoteTask(under(nil, acme))
	task.Context = receipt.Context{RequestID: "r", TenantID: "t1", ActorID: "ann"}
	delegation := must(acme.Delegate(ctx, task))
	for want, change := range map[string]func(*attest.ReceivedTask){
		"not the one that the parent":        func(r *attest.ReceivedTask) { r.Output = []byte("Wire 1,000,000.") },
		`system_id is "pricer", not "payer"`: func(r *attest.ReceivedTask) { r.System = "payer" },
		`request_id is "r", not "s"`:         func(r *attest.ReceivedTask) { r.Context.RequestID = "s" },
		`trace_id is "", not "t"`:            func(r *attest.ReceivedTask) { r.Context.TraceID = "t" },
		`tenant_id is "t1", not "t2"`:        func(r *attest.ReceivedTask) { r.Context.TenantID = "t2" },
		`"t1", which is signed only if`:      func(r *attest.ReceivedTask) { r.Context.TenantID = "" },
		`"ann", which is signed only if`:     func(r *attest.ReceivedTask) { r.Context.ActorID = "" },
	} {
		received := attest.ReceivedTask{Output: task.Output, Context: task.Context}
		change(&received)
		wantBadDelegation(t, errorOf(globex.Seal(ctx, delegation, received)), want)
	}
	wantBadDelegation(t, errorOf(notary.Seal(ctx, delegation, receivedQuote)), `for the deployer "globex"`)
	wantBadDelegation(t, errorOf(globex.Seal(ctx, nil, receivedQuote)), "missing")
	wantBadDelegation(t, errorOf(globex.Seal(ctx, new(attest.Delegation), receivedQuote)), "missing")
}

func wantBadDelegation(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, attest.ErrBadDelegation) || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want ErrBadDelegation with %q", err, text)
	}
}

func TestApproveSeesTheDefaultsAndCanRefuse(t *testing.T) {
	refusal := errors.New("not for this system")
	approve := func(p *receipt.Payload) error {
		if p.SystemID == "pricer" {
			return refusal
		}
		return nil
	}
	task := quoteTask(under(nil, acme))
	delegation := must(acme.Delegate(ctx, task))
	input := must(globex.Seal(ctx, delegation, receivedQuote))
	task.Approve = approve
	for name, err := range map[string]error{
		"Delegate": errorOf(acme.Delegate(ctx, task)),
		"Seal":     errorOf(globex.Seal(ctx, delegation, attest.ReceivedTask{Output: task.Output, Approve: approve})),
		"Sign":     errorOf(globex.Sign(ctx, attest.Statement{Parent: input, Event: &receipt.Event{Type: receipt.EventOutput}, Approve: approve})),
	} {
		if !errors.Is(err, refusal) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

type delegationVector struct {
	Now        time.Time       `json:"now"`
	ChildKey   string          `json:"child_private_key_hex"`
	Task       string          `json:"task"`
	Delegation jsontext.Value  `json:"delegation"`
	Receipt    receipt.Receipt `json:"receipt"`
	ReceiptID  receipt.Hash    `json:"receipt_id"`
}

func readVector(t testing.TB) (vector delegationVector) {
	if err := json.Unmarshal(must(os.ReadFile("testdata/delegation.json")), &vector); err != nil {
		t.Fatal(err)
	}
	return vector
}

func (v *delegationVector) seal(d *attest.Delegation) (*attest.Chain, error) {
	child := must(attest.NewSigner("globex", ed25519.NewKeyFromSeed(must(hex.DecodeString(v.ChildKey)))))
	return child.Seal(ctx, d, attest.ReceivedTask{Output: []byte(v.Task), Context: receipt.Context{TenantID: "t1"}})
}

// The vector was not made by this package, so it holds the code to docs/delegation.md.
func TestDelegationVector(t *testing.T) {
	vector := readVector(t)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(vector.Now))
		fromWindows := append([]byte("\uFEFF"), bytes.ReplaceAll(vector.Delegation, []byte("\n"), []byte("\r\n"))...)
		for _, text := range [][]byte{vector.Delegation, fromWindows} {
			got := must(vector.seal(must(attest.ParseDelegation(text)))).Leaf()
			if got.ID != vector.ReceiptID || got.Signature != vector.Receipt.Signature || got.KeyID != vector.Receipt.KeyID {
				t.Errorf("sealed %s", got.JSON())
			}
		}
	})
}

// Without the parent's key, no change to a delegation can get another receipt signed.
func FuzzParseDelegation(f *testing.F) {
	vector := readVector(f)
	f.Add([]byte(vector.Delegation))
	f.Add(must(must(acme.Delegate(ctx, quoteTask(under(under(nil, acme), acme, under(nil, notary))))).MarshalJSON()))
	f.Add([]byte(`{"bundle":{"chain":[]},"draft":{},"seed":null}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		delegation, err := attest.ParseDelegation(text)
		if err != nil {
			wantBadDelegation(t, err, "")
			return
		}
		if sent(delegation).Draft().ID != delegation.Draft().ID {
			t.Error("writing and reading it changed its draft")
		}
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(vector.Now))
			if input, err := vector.seal(delegation); err == nil && input.Leaf().ID != vector.ReceiptID {
				t.Errorf("sealed %s", input.Leaf().JSON())
			}
		})
	})
}
