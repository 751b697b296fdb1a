package verify_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/verify"
)

func TestTheFirstRulesStillAcceptWhatTheyAccepted(t *testing.T) {
	w := newWorld(1)
	side := w.Sign(w.bolt, nil, list)
	for name, body := range map[string]Object{
		"a piece":        w.root(Segment("chat", nil, false)).Request(),
		"a join":         w.root(dependsOn(side)).Request(joining(side), exactly("acme")),
		"another tenant": w.under(nil, Set("context.tenant_id", "a"), Set("context.tenant_id", "b")).Request(Object{"expect.tenant_id": "b"}),
	} {
		for rules, want := range map[verify.Rules]api.Reason{verify.RulesV1: "", verify.RulesV2: api.ExpectationFailed, 0: api.ExpectationFailed} {
			request := parse(body, verify.Act)
			request.Rules = rules
			if got := plain.Judge(request, w.Registry()); got.Reason != want {
				t.Errorf("%s under rules %d: got %q, want %q", name, rules, got.Reason, want)
			}
		}
	}
}

func TestAStreamThatTheFirstRulesCountedGoesOnAsOneChild(t *testing.T) {
	w := newWorld(1)
	root := w.root(Set("max_children", 1))
	segments := w.stream(root, "chat", 3)
	rival := w.under(root, Segment("chat", segments[0], false))
	state := verify.NewState(0)
	for i, step := range []struct {
		leaf  *Receipt
		rules verify.Rules
		want  api.Reason
	}{
		{segments[0], verify.RulesV1, ""},
		{w.under(segments[0], All()), verify.RulesV2, ""},
		{segments[1], verify.RulesV2, ""},
		{w.under(rival, All()), verify.RulesV2, api.FanoutExceeded},
		{segments[2], verify.RulesV2, ""},
	} {
		request := parse(step.leaf.Request(Object{"expect.binding_scope": step.leaf.Payload["binding_scope"]}), verify.Act)
		request.Rules = step.rules
		if got := decide(plain, request, w.Registry(), state); got.Reason != step.want {
			t.Errorf("step %d: got %q, want %q", i, got.Reason, step.want)
		}
	}
}

func TestSourcesAreWhatASearchFromTheLeafReaches(t *testing.T) {
	for seed := range uint64(100) {
		w, random := newWorld(seed), rand.New(rand.NewPCG(seed, 0))
		known := []*Receipt{w.root()}
		restsOn := map[*Receipt][]*Receipt{}
		for range 12 {
			parent := append([]*Receipt{nil, nil}, known...)[random.IntN(len(known)+2)]
			var used []*Receipt
			ids := []string{}
			for range random.IntN(3) {
				dependency := known[random.IntN(len(known))]
				used = append(used, dependency)
				ids = append(ids, dependency.ID)
			}
			r := w.under(parent, Set("depends_on", ids))
			restsOn[r] = slices.Concat(used, parent.Chain())
			known = append(known, r)
		}
		leaf := known[len(known)-1]
		var want, got []string
		for queue := []*Receipt{leaf}; len(queue) > 0; queue = queue[1:] {
			if r := queue[0]; !slices.Contains(want, r.ID) {
				want = append(want, r.ID)
				queue = append(queue, restsOn[r]...)
			}
		}
		for _, source := range verify.Sources(parse(leaf.Request(joining(known[:len(known)-1]...)), verify.Act).Bundle) {
			got = append(got, source.ID.String())
		}
		slices.Sort(got)
		slices.Sort(want)
		if !slices.Equal(got, want) {
			t.Fatalf("seed %d: got %d sources, want %d", seed, len(got), len(want))
		}
	}
}

func TestTheDetailOfASaltedMismatchHelpsNobodyGuess(t *testing.T) {
	w := newWorld(1)
	prompt := w.root(Input(), Releasing("yes"), Salted(testSalt))
	for want, members := range map[string]Object{
		"no salt was given":      {},
		"has a trailing newline": {"output": "yes\n", "output_salt": testSalt},
		"one of the two":         {"output_salt": Sum("wrong")},
	} {
		got := plain.Judge(parse(prompt.Request(members), verify.Act), w.Registry()).Detail
		if !strings.Contains(got, want) || strings.Contains(got, Sum("yes")) || strings.Contains(got, testSalt) {
			t.Errorf("got %q, want %q in it and no secret", got, want)
		}
	}
}

// BenchmarkSources joins 4,096 chains, each of which depends on the one before.
func BenchmarkSources(b *testing.B) {
	w := newWorld(1)
	roots := []*Receipt{w.root()}
	for len(roots) < 4096 {
		roots = append(roots, w.root(dependsOn(roots[len(roots)-1])))
	}
	bundle := parse(roots[4095].Request(joining(roots[:4095]...)), verify.Act).Bundle
	for b.Loop() {
		if got := len(verify.Sources(bundle)); got != len(roots) {
			b.Fatalf("got %d sources", got)
		}
	}
}

func TestSwappedOutputsDoNotRevealASaltedPrompt(t *testing.T) {
	w := newWorld(1)
	prompt := w.root(Input(), Releasing("yes"), Salted(testSalt))
	request := parse(w.under(prompt, Releasing("done")).Request(), verify.Act)
	request.Outputs = []verify.Output{verify.OutputOf(0, []byte("done")), verify.OutputOf(1, []byte("yes"))}
	recorded := request.RecordedOutputs()
	if stored := string(JSON(recorded)); strings.Contains(stored, Sum("yes")) || !recorded[1].Withheld {
		t.Errorf("the verdict would store the prompt's digest: %s", stored)
	}
}
