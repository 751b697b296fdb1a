package policy

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cel.dev/cel-go/cel"
	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

var now = time.Date(2027, 1, 2, 9, 0, 0, 0, time.UTC)

func requestOf(body issuertest.Object) *verify.Request {
	sub := must.Get(submission.Parse(issuertest.JSON(body), verify.Act))
	must.Do(sub.Bundle.Err())
	return &verify.Request{Bundle: sub.Bundle, Outputs: sub.Outputs, Expect: sub.Expect, Consumer: "billing", Now: now}
}

// sample is a task of acme's, a turn of bolt's, and a joined receipt of core's. The bundle also has
// a receipt of dart's, which nothing depends on.
func sample() *verify.Request {
	issuer := issuertest.New(1, now)
	bolt := issuer.NewKey("bolt")
	joined := issuer.Sign(issuer.NewKey("core"), nil, receipt.LinkedList)
	stray := issuer.Sign(issuer.NewKey("dart"), nil, receipt.LinkedList)
	leaf := issuer.Sign(issuer.NewKey("acme"), nil, receipt.LinkedList, issuertest.Set("context", issuertest.Object{"tenant_id": "t1"}), issuertest.Set("terms", issuertest.Object{"max_hops": 2}))
	attributes := issuertest.Set("attributes", issuertest.Object{"amount": 99.5, "count": 3, "note": strings.Repeat("x", 1600), "tags": []any{"a", nil, 1}, "b": issuertest.Object{"z": 1, "y": 2, "x": 3}})
	for _, edit := range []issuertest.Edit{issuertest.Input(), issuertest.Call("1", "allow"), issuertest.Result("1"), issuertest.All(issuertest.Answer(1), attributes, issuertest.Set("depends_on", []string{joined.ID}))} {
		leaf = issuer.Sign(bolt, leaf, receipt.SignedDAG, edit)
	}
	return requestOf(leaf.Request(issuertest.Object{"bundle.auxiliary_chains": [][]*issuertest.Receipt{{joined}, {stray}}}))
}

// run returns why a rule fails, and its cost.
func run(request *verify.Request, expression string) (why string, cost int64) {
	in := newInput(request, verify.NewSubject(request.Bundle, request.Now))
	why = in.evaluate(func() (cel.Program, error) { return compile(expression) })
	return why, in.meter.spent
}

// Stored verdicts are audited against these results and costs. If a row has to change, so does the
// version of the rules.
func TestResultsAndCostsNeverChange(t *testing.T) {
	const holds, isFalse, absent, overLimit = "", "is false", "absent", "costs more"
	request := sample()
	for _, c := range []struct {
		rule, want string
		cost       int64
	}{
		{`leaf.deployer == 'bolt' && root.deployer == 'acme' && consumer == 'billing'`, holds, 0},
		{`receipts.map(r, r.deployer) == ['core', 'acme', 'bolt', 'bolt', 'bolt', 'bolt']`, holds, 42},
		{`receipts.all(r, r.system_id == 'agent')`, holds, 36},
		{`receipts.exists(r, r.deployer == 'dart')`, isFalse, 36},
		{`receipts.exists_one(r, r.receipt_id in leaf.depends_on)`, holds, 114},
		{`receipts.filter(r, has(r.event) && has(r.event.tool)).map(r, r.event.arguments.query) == ['1']`, holds, 82},
		{`receipts[3].event.policy.decision == 'allow' && receipts[4].event.latency_ms < 2`, holds, 0},
		{`receipts[1] == root && leaf != root && root.context != leaf.context`, holds, 335},
		{`leaf.attributes.amount <= 100 && leaf.attributes.count == 3 && type(leaf.attributes.count) == double`, holds, 0},
		{`leaf.attributes.note <= 100`, "no such overload", 100},
		{`leaf.attributes.missing != 1`, "no such key", 0},
		{`root.attributes.amount < 1`, "no such key", 0},
		{`!has(leaf.attributes.b.amount) || leaf.attributes.b.amount <= 100`, holds, 0},
		{`!has(leaf.attributes.note.amount) || leaf.attributes.note.amount <= 100`, "no such key", 0},
		{`!has(leaf.attributes.count.amount)`, "no such key", 0},
		{`!has(leaf.attributes.tags[1].amount)`, "no such key", 0},
		{`!has(root.attributes.amount) && 'amount' in leaf.attributes && null in leaf.attributes.tags`, holds, 3},
		{`leaf.context.tenant_id != 'banned'`, absent, 0},
		{`!has(leaf.context.tenant_id) && root.context.tenant_id == 't1'`, holds, 0},
		{`leaf.depends_on + ['x'] == [receipts[0].receipt_id, 'x'] && 'bolt' in leaf.chain_proof.co_signers + ['bolt']`, holds, 22},
		{`root.event.type != 'input'`, absent, 0},
		{`leaf.audience.all(a, a == 'billing')`, absent, 0},
		{`root.terms.allowed_tools.all(name, name == 'search')`, absent, 0},
		{`root.terms.max_hops == 2 && !has(root.parent_id) && size(root.depends_on) == 0`, holds, 0},
		{`leaf.attributes.missing == 1 || true`, holds, 0},
		{`now - leaf.created_at < duration('1s') && leaf.expires_at == timestamp('2027-01-02T10:00:00Z')`, holds, 0},
		{`now.getHours() == 9 && now.getHours('-01:30') == 7 && now.getDayOfWeek('UTC') == 6`, holds, 0},
		{`leaf.attributes.b.map(k, k) == ['x', 'y', 'z'] && {3: 0, 1: 0, 2: 0}.map(k, k) == [1, 2, 3]`, holds, 36},
		{`size(leaf.attributes.note) == 1600 && size(leaf.attributes) == 5`, holds, 100},
		{`leaf.attributes.note.matches('^x+$') && leaf.attributes.note.startsWith('xx')`, holds, 2200},
		{`leaf.attributes.note.matches('[a-z]{100}')`, holds, 11600},
		{`leaf.attributes.note.matches('` + strings.Repeat(`(.?){1000}`, 20) + `y')`, overLimit, -1},
		{`(leaf.ancestry_depth > 3 ? leaf.attributes : root.attributes)[leaf.deployer == 'bolt' ? 'count' : 'b'] == 3`, holds, 0},
		{`leaf.attributes.b[string(leaf.attributes.tags[0]) == 'a' ? 'x' : 'y'] == 3`, holds, 0},
		{`9223372036854775807 + leaf.ancestry_depth > 0`, "overflow", 0},
		{`1 / root.ancestry_depth == 0`, "division by zero", 0},
		{strings.Repeat(`receipts.all(r, `, 8) + `true` + strings.Repeat(`)`, 8) + ` || true`, overLimit, -1},
		{`[leaf.attributes.note]` + strings.Repeat(`.map(s, s + s)`, 40) + `.size() == 1`, overLimit, -1},
		{`[1]` + strings.Repeat(`.map(x, [x, x, x, x])`, 30) + `.all(x, x == x)`, overLimit, -1},
		{`[[1]]` + strings.Repeat(`.map(x, x + x)`, 60) + `.all(x, !(2 in x))`, overLimit, -1},
	} {
		why, cost := run(request, c.rule)
		if (why == "") != (c.want == holds) || !strings.Contains(why, c.want) || c.want != overLimit && cost != c.cost {
			t.Errorf("%s\n\tgot %q at the cost %d, want %q at %d", c.rule, why, cost, c.want, c.cost)
		}
	}
}

func TestABadRuleIsRefusedWithItsPosition(t *testing.T) {
	// Each step doubles the size of the type, so the type checker would never finish.
	doubling := `[1]` + strings.Repeat(`.map(x, {x: x})`, 60) + ` == []`
	for rule, want := range map[string]string{
		`leaf.deployer ==`:                          "line 1, column 17: Syntax error",
		`lief.deployer == 'x'`:                      "line 1, column 1: undeclared reference to 'lief'",
		"true &&\n  leaf.deployr == 'x'":            "line 2, column 7: undefined field 'deployr'",
		`receipts.all(r, r.event.tool.nam == 'x')`:  "column 29: undefined field 'nam'",
		`leaf.ancestry_depth == '1'`:                "column 21: found no matching overload",
		`leaf.deployer`:                             "column 5: the result has the type string",
		`leaf.attributes.approved`:                  "== true",
		`now.getHours('Europe/Paris') < 18`:         "column 13: a time zone must be",
		`now.getHours(consumer) < 18`:               "a time zone must be",
		`consumer.matches(leaf.system_id)`:          "must be a string literal",
		`matches(consumer, '(')`:                    "missing closing )",
		`consumer.matches(r'\pL')`:                  "Unicode",
		`now > timestamp('yesterday')`:              "invalid timestamp",
		`{consumer: 1}.size() == 1`:                 "must be literals",
		doubling:                                    "must be literals",
		`verifierd.Receipt{deployer: 'x'} == leaf`:  "cannot construct",
		`@loop(@meter, [], -1) == []`:               "Syntax error",
		strings.Repeat("(", 2000) + "true":          "line 1",
		strings.Repeat(" ", api.MaxRuleBytes) + "1": "1 to 4096 bytes",
	} {
		_, err := Compile(api.Policy{Name: "p", AllConsumers: true, Mode: api.PolicyEnforce, Rules: []api.PolicyRule{{Name: "r", CEL: rule}}})
		if err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), `rule "r": `) {
			t.Errorf("%.60s: got %v, want %q", rule, err, want)
		}
	}
}

func TestReadingAListCostsNothingForTheItemsThatAreNotRead(t *testing.T) {
	program := must.Get(compile(`size(leaf.certifications) > 0 && leaf.depends_on[0] != '' && has(leaf.audience)`))
	allocations := func(items int) float64 {
		request := sample()
		leaf := request.Bundle.Chain.Leaf()
		leaf.Certifications = slices.Repeat([]string{"iso"}, items)
		leaf.Audience = leaf.Certifications
		leaf.DependsOn = make([]receipt.Hash, items)
		in := newInput(request, verify.NewSubject(request.Bundle, now))
		return testing.AllocsPerRun(10, func() {
			if why := in.evaluate(func() (cel.Program, error) { return program, nil }); why != "" {
				t.Fatal(why)
			}
		})
	}
	if short, long := allocations(1), allocations(1000); long > 2*short {
		t.Errorf("%v allocations with lists of one item, and %v with lists of 1,000", short, long)
	}
}

func TestDecodingTheSourcesCountsTowardsEachRulesLimit(t *testing.T) {
	request := sample()
	nested := strings.Repeat(`{"":`, 28) + "0" + strings.Repeat("}", 28)
	large := *request.Bundle.Chain[0]
	large.Attributes = []byte(`{"a":[` + strings.Repeat(nested+",", 400) + `0]}`)
	request.Bundle = &receipt.Bundle{Chain: slices.Repeat(receipt.Chain{&large}, 200)}
	const rule = `receipts.all(r, !has(r.attributes.amount))`
	if why, cost := run(request, rule); !strings.Contains(why, "costs more") || cost > CostLimit*12/10 {
		t.Errorf("got %q at the cost %d", why, cost)
	}

	in := newInput(sample(), verify.NewSubject(sample().Bundle, now))
	for range 2 {
		if why := in.evaluate(func() (cel.Program, error) { return compile(rule + ` || true`) }); why != "" || in.meter.spent != 163 {
			t.Errorf("got %q at the cost %d", why, in.meter.spent)
		}
	}
}

func TestTheExamplesOfTheReferenceCompile(t *testing.T) {
	page := must.Get(os.ReadFile("../../../docs/policy-reference.md"))
	_, table, _ := strings.Cut(string(page), "| to require | write |")
	table, _, _ = strings.Cut(table, "\n\n")
	examples := regexp.MustCompile("`(.+)` \\|").FindAllStringSubmatch(table, -1)
	if len(examples) == 0 {
		t.Fatal("found no examples")
	}
	for _, example := range examples {
		if _, err := compile(strings.ReplaceAll(example[1], `\|`, "|")); err != nil {
			t.Errorf("%s: %v", example[1], err)
		}
	}
}

func TestOnePolicyServesManyRequestsAtOnce(t *testing.T) {
	rule := api.PolicyRule{Name: "r", CEL: `receipts.all(r, r.deployer in ['acme', 'bolt', 'core']) && leaf.attributes.amount < 100`}
	policies := []verify.Policy{New(api.Policy{Name: "p", Mode: api.PolicyEnforce, Rules: []api.PolicyRule{rule}})}
	request := sample()
	var running sync.WaitGroup
	for range 8 {
		running.Go(func() {
			if _, denial := verify.CheckPolicies(request, policies); denial != "" {
				t.Error(denial)
			}
		})
	}
	running.Wait()
}

func TestAStoredRuleThatDoesNotCompileFails(t *testing.T) {
	p := New(api.Policy{Name: "p", Mode: api.PolicyEnforce, Rules: []api.PolicyRule{{Name: "r", CEL: "unknown()"}}})
	if failures, denial := verify.CheckPolicies(sample(), []verify.Policy{p}); len(failures) != 1 || !strings.Contains(denial, "does not compile") {
		t.Errorf("got %v and %q", failures, denial)
	}
}

func TestRulesSeeEveryMemberOfThePayload(t *testing.T) {
	proofOnly := []string{"prev_hash", "merkle_root", "signatures"}
	for object, payload := range map[*objectType]any{
		receiptType: receipt.Payload{}, proofType: receipt.Proof{}, lifecycleType: receipt.Lifecycle{}, contextType: receipt.Context{},
		segmentType: receipt.Segment{}, termsType: receipt.Terms{}, eventType: receipt.Event{}, referenceType: receipt.Reference{},
		toolType: receipt.Tool{}, toolPolicyType: receipt.Policy{},
	} {
		for field := range reflect.TypeOf(payload).Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if _, seen := object.members[name]; !seen && !slices.Contains(proofOnly, name) {
				t.Errorf("%s lacks %s", object.TypeName(), name)
			}
		}
	}
}

func TestTheDigestNeverChanges(t *testing.T) {
	definition := api.Policy{
		Name: "p", Consumers: []string{"billing"}, Mode: api.PolicyMonitor, Expect: &api.Expect{AllowedTools: []string{}, MaxAgeSeconds: new(1e21)},
		Rules: []api.PolicyRule{{Name: "r", CEL: "consumer < 'é'"}},
	}
	want := receipt.Sum([]byte(`{"expect":{"allowed_tools":[],"max_age_seconds":1e+21},"mode":"monitor","name":"p","rules":[{"cel":"consumer < 'é'","name":"r"}]}`))
	if New(definition).Digest() != want || FromEvidence(Evidence(&definition)).Digest() != want {
		t.Error("the digest is not that of the canonical JSON")
	}
}

// A policy decides as the same expect in a request would, never rescues a chain, and in monitor
// mode changes nothing but the list of failures.
func TestPoliciesOnlyEverReject(t *testing.T) {
	names := []string{"acme", "bolt", "core"}
	rapid.Check(t, func(t *rapid.T) {
		issuer := issuertest.New(1, now)
		var leaf *issuertest.Receipt
		for _, name := range rapid.SliceOfN(rapid.SampledFrom(names), 1, 4).Draw(t, "chain") {
			leaf = issuer.Sign(issuer.NewKey(name), leaf, receipt.SignedDAG)
		}
		body := leaf.Request()
		if rapid.IntRange(0, 3).Draw(t, "tamper") == 0 {
			body["output"] = "other"
		}
		expect := &api.Expect{
			AllowedDeployers: rapid.SliceOfN(rapid.SampledFrom(names), 1, 6).Draw(t, "allowed"), MaxHops: new(rapid.Int64Range(0, 3).Draw(t, "hops")),
		}
		judge := func(requested *api.Expect, policies ...api.Policy) verify.Result {
			facts := issuer.Facts
			for _, p := range policies {
				facts.Policies = append(facts.Policies, New(p))
			}
			request := requestOf(body)
			request.Expect = requested
			return (&verify.Verifier{Limits: verify.DefaultLimits}).Judge(request, facts.Registry())
		}
		policyFor := func(consumer string, mode api.PolicyMode) api.Policy {
			return api.Policy{Name: "p", Consumers: []string{consumer}, Mode: mode, Expect: expect}
		}
		bare := judge(nil)
		requested := judge(expect)
		enforced := judge(nil, policyFor("billing", api.PolicyEnforce))
		monitored := judge(nil, policyFor("billing", api.PolicyMonitor))
		if enforced.Valid != requested.Valid || enforced.Position != requested.Position || (enforced.Reason == api.PolicyDenied) != (requested.Reason == api.ExpectationFailed) {
			t.Fatalf("as a policy: %+v; in the request: %+v", enforced, requested)
		}
		if monitored.Reason != bare.Reason || len(monitored.PolicyFailures) != len(enforced.PolicyFailures) {
			t.Fatalf("monitored: %+v; with no policy: %+v", monitored, bare)
		}
		if both := judge(expect, policyFor("billing", api.PolicyEnforce)); !reflect.DeepEqual(both, requested) {
			t.Fatalf("the policy came before the request's expect: %+v", both)
		}
		if other := judge(nil, policyFor("shipping", api.PolicyEnforce)); !reflect.DeepEqual(other, bare) {
			t.Fatalf("another consumer's policy applied: %+v", other)
		}
	})
}

// FuzzMeterKeepsTheResult compares a metered rule with the same rule as cel-go runs it.
func FuzzMeterKeepsTheResult(f *testing.F) {
	for _, rule := range []string{
		`receipts.exists(r, r.deployer in ['core', consumer]) ? size(leaf.attributes.tags) > 2 : false`,
		`leaf.attributes['b'][leaf.attributes.tags[0] + 'x'] == 1 || {'a': leaf}.a.deployer.endsWith('lt')`,
		`dyn(leaf).nonce.matches('^[0-9a-f]+$') && -leaf.attributes.amount < 0 && bytes(consumer) + b'x' != b''`,
	} {
		must.Get(compile(rule))
		f.Add(rule)
	}
	request := sample()
	env := must.Get(environment())
	f.Fuzz(func(t *testing.T, rule string) {
		why, _ := run(request, rule)
		if strings.Contains(why, "does not compile") || strings.Contains(why, "costs more") {
			return
		}
		checked, _ := env.Compile(rule)
		got, _, _ := must.Get(env.Program(checked)).Eval(newInput(request, verify.NewSubject(request.Bundle, now)))
		// Without the meter, a map yields its keys in any order, which these two macros reveal.
		ordered := strings.Contains(rule, "map") || strings.Contains(rule, "filter")
		if (fmt.Sprint(got) == "true") != (why == "") && !ordered {
			t.Errorf("cel-go gives %v, but with the meter: %q", got, why)
		}
	})
}
