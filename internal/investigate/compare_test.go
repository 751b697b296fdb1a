package investigate_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

// runs makes traces receipt by receipt, so that a test chooses what is salted.
type runs struct {
	*casebook
	*Issuer
	planner, writer *Key
}

func newRuns(t *testing.T) *runs {
	r := &runs{casebook: openCasebook(t), Issuer: New(1, time.Now())}
	r.planner, r.writer = r.NewKey("planner"), r.NewKey("writer")
	for deployer, key := range map[string]*Key{"planner": r.planner, "writer": r.writer} {
		r.Admin.Do("POST", "/admin/keys", Object{"deployer": deployer, "public_key": key.PublicKey}).Want(http.StatusCreated)
		r.Admin.Do("PATCH", "/admin/deployers/"+deployer, Object{"require_consent": false}).Want(http.StatusOK)
	}
	return r
}

// extend signs one receipt for each edit. Each releases "ok" unless its edit says otherwise.
func (r *runs) extend(parent *Receipt, key *Key, edits ...Edit) *Receipt {
	for _, edit := range edits {
		parent = r.Sign(key, parent, receipt.LinkedList, Set("system_id", "agent"), Releasing("ok"), edit)
	}
	return parent
}

func (r *runs) store(leaf *Receipt, edits ...Object) *Receipt {
	r.t.Helper()
	r.consumer.Do("POST", "/receipts", JSON(leaf.Request(edits...))).Want(http.StatusCreated)
	return leaf
}

// storeChain deposits receipts without their outputs.
func (r *runs) storeChain(chain ...*Receipt) *Receipt {
	r.t.Helper()
	r.consumer.Do("POST", "/receipts", JSON(Object{"bundle": Object{"chain": chain}})).Want(http.StatusCreated)
	return chain[len(chain)-1]
}

func comparePath(left, right *Receipt) string { return "/receipts/" + left.ID + "/compare/" + right.ID }

func (r *runs) compare(by *servertest.Caller, left, right *Receipt) api.Comparison {
	r.t.Helper()
	return servertest.Decode[api.Comparison](by.Do("GET", comparePath(left, right), nil), http.StatusOK)
}

// wantSteps takes, for each listed step, its deployer, what differs, and what cannot be told.
func (r *runs) wantSteps(comparison api.Comparison, want ...string) {
	r.t.Helper()
	var got []string
	for _, step := range comparison.Steps {
		side := step.Left
		if side == nil {
			side = step.Right
		}
		got = append(got, fmt.Sprint(side.Deployer, " ", step.Differs, step.CannotTell))
	}
	r.equal(got, want)
	r.equal(comparison.Identical(), len(want) == 0)
}

func salted(output string, salt receipt.Salt) Edit {
	return All(Releasing(output), Set("output_salted", true), Set("output_hash", salt.Hash(receipt.Sum([]byte(output))).String()))
}

func TestCompareSeesEveryAgentAndPlainReceipts(t *testing.T) {
	r := newRuns(t)
	run := func(last *Key, calls ...Edit) *Receipt {
		first := r.extend(r.extend(nil, r.planner, Input()), r.planner, calls...)
		return r.store(r.extend(first, last, All()))
	}
	turn := func(call, result Edit) []Edit {
		return []Edit{All(Call("1", "allow"), Set("event.arguments", Object{"sku": 1}), call), All(Result("1"), result), Answer(1)}
	}
	base := run(r.writer, turn(All(), All())...)
	against := func(other *Receipt, want ...string) {
		t.Helper()
		r.wantSteps(r.compare(r.responder, base, other), want...)
	}
	against(run(r.writer, turn(All(), All())...))
	against(run(r.planner, turn(All(), All())...), "writer [agent] []")
	against(run(r.writer, turn(Set("event.arguments.sku", 2), All())...), "planner [arguments] []")
	against(run(r.writer, turn(Set("event.tool.name", "quote"), All())...), "planner [tool] []", "planner [tool] []")
	against(run(r.writer, turn(All(Set("event.tool.version", "9"), Set("event.policy.rule", "r")), Releasing("no"))...), "planner [version policy] []", "planner [result] []")
	against(r.store(r.extend(base, r.writer, All())), "writer [step] []")

	extra := []Edit{All(Call("0", "allow"), Set("event.tool.name", "stock")), Result("0")}
	against(run(r.writer, append(append(extra, turn(All(), All())[:2]...), Answer(2))...), "planner [step] []", "planner [step] []")

	hidden := Object{"salted_sha256": Sum("x")}
	against(run(r.writer, turn(Set("event.arguments.sku", hidden), All())...), "planner [] [hashed_arguments]")
	against(run(r.writer, turn(Set("event.arguments.pin", hidden), All())...), "planner [arguments] []")

	plain := func(output string) *Receipt {
		return r.store(r.extend(r.extend(nil, r.planner, Releasing(output)), r.writer, All()))
	}
	r.wantSteps(r.compare(r.responder, plain("buy"), plain("sell")), "planner [output] []")
}

func TestCompareFollowsJoinsInAnyOrder(t *testing.T) {
	r := newRuns(t)
	run := func(price string, swap bool) *Receipt {
		root := r.extend(nil, r.planner, All())
		first := r.extend(root, r.writer, All(Set("system_id", "pricer"), Releasing(price)), Set("system_id", "pricer"))
		second := r.extend(root, r.planner, Set("system_id", "scout"))
		if swap {
			first, second = second, first
		}
		unused := r.extend(root, r.writer, Releasing(root.ID))
		leaf := r.extend(root, r.planner, Set("depends_on", []string{first.ID, second.ID}))
		return r.store(leaf, Object{"bundle.auxiliary_chains": [][]*Receipt{first.Chain(), unused.Chain(), second.Chain()}})
	}
	base := run("10", false)
	alike := r.compare(r.responder, base, run("10", true))
	r.wantSteps(alike)
	r.equal([]any{alike.Same, alike.Valid}, []any{5, true})
	r.wantSteps(r.compare(r.responder, base, run("12", true)), "writer [output] []")
}

func TestCompareCannotTellWhatIsNotStored(t *testing.T) {
	r := newRuns(t)
	child := func(output string) *Receipt { return r.storeChain(r.extend(nil, r.planner, Releasing(output), All())) }
	comparison := r.compare(r.responder, child("buy"), child("sell"))
	r.equal([]any{len(comparison.Steps), comparison.Complete, comparison.Identical()}, []any{0, false, false})

	stream := func(start string) (first, final *Receipt) {
		root := r.extend(nil, r.planner, All())
		first = r.extend(root, r.planner, All(Segment(start, nil, false), Releasing(start)))
		return first, r.storeChain(r.extend(root, r.planner, Segment(start, first, true)).Chain()...)
	}
	leftFirst, left := stream("buy")
	rightFirst, right := stream("sell")
	r.equal(r.compare(r.responder, left, right).Complete, false)
	r.storeChain(leftFirst.Chain()...)
	r.storeChain(rightFirst.Chain()...)
	r.wantSteps(r.compare(r.responder, left, right), "planner [output] []")
}

func TestCompareFollowsTheConstituentsOfAnEarlierSegment(t *testing.T) {
	r := newRuns(t)
	run := func(session, partOutput string) *Receipt {
		part := r.extend(nil, r.writer, All(Set("instance_id", "part"), Releasing(partOutput)))
		other := r.extend(nil, r.writer, Set("instance_id", "other"))
		composite := All(Set("lifecycle.event", "composite"), Set("lifecycle.constituents", []string{"part", "other"}))
		first := r.extend(nil, r.planner, All(Segment(session, nil, false), composite))
		r.store(first, Object{"bundle.auxiliary_chains": [][]*Receipt{part.Chain(), other.Chain()}})
		return r.store(r.extend(nil, r.planner, Segment(session, first, true)))
	}
	base := run("a", "buy")
	r.wantSteps(r.compare(r.responder, base, run("b", "buy")))
	r.wantSteps(r.compare(r.responder, base, run("c", "sell")), "writer [output] []")
}

func TestSaltedStepsNeedTheirBytesAndSalts(t *testing.T) {
	r := newRuns(t)
	ask := func(prompt string, retain bool) (*Receipt, api.SaltedOutput) {
		salt := receipt.NewSalt()
		leaf := r.store(r.extend(nil, r.planner, All(Input(), salted(prompt, salt))), Object{"output_salt": salt, "retain": retain})
		return leaf, api.SaltedOutput{OutputSHA256: receipt.Sum([]byte(prompt)), OutputSalt: salt}
	}
	base, baseOutput := ask("May I?", true)
	alike, alikeOutput := ask("May I?", true)
	other, otherOutput := ask("Must I?", true)
	unretained, _ := ask("May I?", false)
	plain := r.store(r.extend(nil, r.planner, All(Input(), Releasing("May I?"))))
	const cannotTell, differs = "planner [] [input]", "planner [input] []"

	r.wantSteps(r.compare(r.responder, base, base))
	for _, right := range []*Receipt{alike, other, plain} {
		r.wantSteps(r.compare(r.responder, base, right), cannotTell)
	}
	r.wantSteps(r.compare(r.Admin, base, alike))
	r.wantSteps(r.compare(r.Admin, base, plain))
	r.wantSteps(r.compare(r.Admin, base, other), differs)
	r.wantSteps(r.compare(r.Admin, base, unretained), cannotTell)

	supplying := func(right *Receipt, outputs ...api.SaltedOutput) api.Comparison {
		return servertest.Decode[api.Comparison](r.responder.Do("POST", comparePath(base, right), api.Compare{SaltedOutputs: outputs}), http.StatusOK)
	}
	r.wantSteps(supplying(alike, alikeOutput, baseOutput))
	r.wantSteps(supplying(other, baseOutput, otherOutput), differs)
	r.wantSteps(supplying(alike, baseOutput), cannotTell)
	lie := api.SaltedOutput{OutputSHA256: baseOutput.OutputSHA256, OutputSalt: otherOutput.OutputSalt}
	r.responder.Do("POST", comparePath(base, other), api.Compare{SaltedOutputs: []api.SaltedOutput{baseOutput, lie}}).Want(http.StatusUnprocessableEntity)

	r.Admin.Do("DELETE", "/receipts/"+alike.ID+"/content", nil).Want(http.StatusNoContent)
	r.wantSteps(r.compare(r.Admin, base, alike), cannotTell)
}

func TestSaltedContentIsReplayedAndFoundWithItsSalt(t *testing.T) {
	r := newRuns(t)
	salt := receipt.NewSalt()
	input := r.extend(nil, r.planner, All(Input(), salted("May I?", salt)))
	r.store(input, Object{"output_salt": salt, "retain": true})
	answer := r.extend(input, r.planner, Answer(0))
	r.consumer.Do("POST", "/verify", JSON(answer.Request(Object{"retain": true}))).Want(http.StatusOK)

	replay := func(of *Receipt) api.Replay {
		return servertest.Decode[api.Replay](r.consumer.Do("GET", "/receipts/"+of.ID+"/replay", nil), http.StatusOK)
	}
	own, later := replay(input), replay(answer)
	r.equal([]any{string(own.Output), own.OutputSalt}, []any{"May I?", &salt})
	r.equal([]any{later.OutputSalt == nil, string(*later.Steps[0].Output), later.Steps[0].OutputSalt}, []any{true, "May I?", &salt})

	for _, list := range []string{"/verdicts", "/deposits"} {
		guess := list + "?output_hash=" + Sum("May I?")
		for query, want := range map[string]int{guess: 0, guess + "&output_salt=" + salt.String(): 1, guess + "&output_salt=" + Sum("another"): 0} {
			r.equal(len(servertest.Decode[api.Page[any]](r.responder.Do("GET", query, nil), http.StatusOK).Items), want)
		}
		for _, query := range []string{list + "?output_salt=" + salt.String(), guess + "&output_salt=" + salt.String()[1:]} {
			problem := servertest.Decode[api.Problem](r.responder.Do("GET", query, nil), http.StatusBadRequest)
			if !strings.Contains(problem.Detail, "output_salt") || strings.Contains(problem.Detail, salt.String()[1:9]) {
				t.Errorf("the error is %q", problem.Detail)
			}
		}
	}
}

func TestCompareTakesTheLongestTracesAndRefusesLonger(t *testing.T) {
	r := newRuns(t)
	long := func(first string) *Receipt {
		leaf := r.extend(nil, r.planner, Releasing(first))
		for range api.MaxTraceSteps - 1 {
			leaf = r.extend(leaf, r.planner, All())
		}
		return r.store(leaf)
	}
	left, right := long("buy"), long("sell")
	start := time.Now()
	comparison := r.compare(r.responder, left, right)
	t.Logf("compared in %v", time.Since(start))
	r.wantSteps(comparison, "planner [output] []")
	r.equal(comparison.Same, api.MaxTraceSteps-1)

	joining := r.storeChain(r.extend(r.extend(nil, r.writer, All()), r.writer, Set("depends_on", []string{left.ID})))
	r.responder.Do("GET", comparePath(joining, right), nil).Want(http.StatusUnprocessableEntity)
}
