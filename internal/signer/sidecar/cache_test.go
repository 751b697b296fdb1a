package sidecar_test

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/signer/sidecar"
	"github.com/verifierd/verifierd/internal/testkit/attesttest"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

var deniedCall = object{"type": "tool_call", "tool": object{"name": "t", "version": "1"}, "policy": object{"id": "p", "version": "1", "decision": "deny"}}

// longTurn signs an input and its tool calls by id, and returns each answer.
func (r *running) longTurn(t testing.TB, steps int) []answer {
	answers := []answer{r.post("/sign", object{"system_id": "desk", "event": object{"type": "input"}, "output": "go"}).ok(t)}
	for len(answers) < steps {
		answers = append(answers, r.post("/sign", object{"event": deniedCall, "parent_receipt_id": answers[len(answers)-1].ReceiptID}).ok(t))
	}
	return answers
}

func bundleOf(answers []answer) object {
	var chain []any
	for _, a := range answers {
		chain = append(chain, a.Receipt)
	}
	return object{"chain": chain}
}

func TestStepsByIDMakeUpTheBundle(t *testing.T) {
	s := start(t, acme, nil)
	steps := s.longTurn(t, 20)
	if steps[0].Bundle == nil || steps[19].Bundle != nil {
		t.Errorf("the first step has the bundle %s, and the last has %s", steps[0].Bundle, steps[19].Bundle)
	}
	last := s.post("/sign", object{"event": object{"type": "output"}, "output": "done", "parent_receipt_id": steps[19].ReceiptID, "bundle": true})
	last.wantAccepted(t, "done")
	if rebuilt := must.Get(json.Marshal(bundleOf(append(steps, last)))); string(rebuilt) != string(last.Bundle) {
		t.Errorf("the receipts make\n%s\nbut the bundle is\n%s", rebuilt, last.Bundle)
	}
	if a := s.post("/sign", object{"system_id": "a", "output": "", "bundle": false}).ok(t); a.Bundle != nil {
		t.Errorf("got the bundle %s", a.Bundle)
	}
	s.post("/sign", object{"output": "", "parent": last.Bundle, "parent_receipt_id": last.ReceiptID}).wantProblem(t, 400, "not both")
}

func TestSegmentsAndJoinsByID(t *testing.T) {
	s, consumer := start(t, acme, nil), attesttest.NewConsumer(acme)
	root := s.post("/sign", object{"system_id": "a", "output": ""}).ok(t)
	first := s.post("/sign", object{"system_id": "a", "output": "one", "parent_receipt_id": root.ReceiptID, "segment": object{}}).ok(t)
	second := s.post("/sign", object{"output": "two", "segment": object{"after_receipt_id": first.ReceiptID, "final": true}}).ok(t)
	for i, segment := range []answer{first, second} {
		bundle := must.Get(json.Marshal(bundleOf([]answer{root, segment})))
		if err := consumer.AcceptJSON(bundle, []string{"one", "two"}[i]); err != nil || segment.Bundle != nil {
			t.Errorf("segment %d has the bundle %s, and the error %v", i, segment.Bundle, err)
		}
	}
	branch := s.post("/sign", object{"system_id": "b", "output": ""}).ok(t)
	joined := s.post("/sign", object{"system_id": "a", "output": "both", "parent": root.Bundle, "join_receipt_ids": []string{branch.ReceiptID}})
	joined.wantAccepted(t, "both")
	if used := must.Get(attest.ParseChain(joined.Bundle)).Leaf().DependsOn; len(used) != 1 || used[0].String() != branch.ReceiptID {
		t.Errorf("the join depends on %v", used)
	}
}

func TestOnlyTheTokenThatMadeAChainCanNameIt(t *testing.T) {
	s, _ := startLimited(t, acme)
	id := s.as(deskToken).post("/sign", object{"system_id": "desk", "output": "", "context": tenant("t1"), "segment": object{}}).ok(t).ReceiptID
	const signing = `{"system_id":"desk","output":"","context":{"tenant_id":"t1"},`
	for body, route := range map[string]string{
		signing + `"parent_receipt_id":"%s"}`:                     "/sign",
		signing + `"join_receipt_ids":["%s"]}`:                    "/sign",
		signing + `"segment":{"after_receipt_id":"%s"}}`:          "/sign",
		signing + `"deployer":"globex","parent_receipt_id":"%s"}`: "/delegations",
		`{"deployer":"globex","parent_receipt_id":"%s"}`:          "/grants",
	} {
		s.post(route, fmt.Sprintf(body, id)).wantProblem(t, 404, "send the whole bundle")
		s.as(deskToken).post(route, fmt.Sprintf(body, id)).ok(t)
	}
}

func TestAnEvictedChainIsSentWholeOnce(t *testing.T) {
	const capacity = 256 << 10
	s := startWith(t, "127.0.0.1:0", sidecar.Config{Signer: acme, Tokens: oneToken, CacheBytes: capacity})
	idle, busy := s.longTurn(t, 3), s.longTurn(t, 1)[0]
	for range 20 {
		s.post("/sign", object{"system_id": "a", "output": "", "attributes": object{"filler": strings.Repeat("x", 4000)}}).ok(t)
		s.post("/sign", object{"event": deniedCall, "parent_receipt_id": busy.ReceiptID}).ok(t)
		if used := must.Get(strconv.ParseFloat(s.metric("attest_cache_bytes"), 64)); used == 0 || used > capacity {
			t.Fatalf("the cache holds %v bytes", used)
		}
	}
	byID := object{"event": deniedCall, "parent_receipt_id": idle[2].ReceiptID}
	s.post("/sign", byID).wantProblem(t, 404, "send the whole bundle in parent")
	next := s.post("/sign", object{"event": deniedCall, "parent": bundleOf(idle)}).ok(t)
	s.post("/sign", byID).ok(t)
	s.post("/sign", object{"event": object{"type": "output"}, "output": "done", "parent_receipt_id": next.ReceiptID, "bundle": true}).wantAccepted(t, "done")

	// A chain that is larger than the whole cache is signed, is not kept, and evicts nothing.
	large := s.post("/sign", object{"system_id": "a", "output": "", "attributes": object{"filler": strings.Repeat("x", 60_000)}}).ok(t)
	s.post("/sign", object{"system_id": "a", "output": "", "parent_receipt_id": large.ReceiptID}).wantProblem(t, 404, "cache")
	s.post("/sign", byID).ok(t)
}

// BenchmarkStep measures one tool call over HTTP, as step N of a turn. It includes the
// client's work, which is in the same process.
func BenchmarkStep(b *testing.B) {
	for _, step := range []int{10, 200, 2000} {
		for _, member := range []string{"parent_receipt_id", "parent"} {
			b.Run(fmt.Sprintf("%s/%d", member, step), func(b *testing.B) {
				s := start(b, acme, nil)
				before := s.longTurn(b, step-1)
				parents := object{"parent": bundleOf(before), "parent_receipt_id": before[step-2].ReceiptID}
				body := string(must.Get(json.Marshal(object{"event": deniedCall, member: parents[member]})))
				var answered int64
				b.ReportAllocs()
				for b.Loop() {
					answered = s.postUnchecked(b, body)
				}
				b.ReportMetric(float64(int64(len(body))+answered), "body-B/op")
			})
		}
	}
}

// postUnchecked signs without the cost of checking the description, and returns the
// answer's size.
func (r *running) postUnchecked(b *testing.B, body string) int64 {
	request := must.Get(http.NewRequest(http.MethodPost, r.local+"/sign", strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+r.token)
	response, err := client.Do(request)
	if err != nil {
		b.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		b.Fatal(response.Status)
	}
	return must.Get(io.Copy(io.Discard, response.Body))
}
