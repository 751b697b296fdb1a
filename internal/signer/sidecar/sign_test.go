package sidecar_test

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/signer/sidecar"
	"github.com/verifierd/verifierd/internal/testkit/attesttest"
	"github.com/verifierd/verifierd/internal/testkit/doctest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

const guide = "../../../docs/producers.md"

func TestOutputForms(t *testing.T) {
	s := start(t, acme, nil)
	for body, output := range map[string]string{
		`{"system_id":"a","output":"é\r\n"}`:                                            "é\r\n",
		"\uFEFF{\r\n\"system_id\":\"a\",\"output\":\"\"}\r\n":                           "",
		`{"system_id":"a","output_base64":"/w\nA=","schema_version":"v2"}`:              "\xff\x00",
		`{"system_id":"a","output_json":{"b": 1.0e2, "a": ["\u00e9", null]}}`:           `{"a":["é",null],"b":100}`,
		`{"system_id":"a","output_json":""}`:                                            `""`,
		`{"system_id":"a","output":"x","parent":null,"attributes":null}`:                "x",
		`{"system_id":"a","output_sha256":"` + receipt.Sum([]byte("x")).String() + `"}`: "x",
	} {
		s.post("/sign", body).wantAccepted(t, output)
	}
}

func TestPayloadMembersAreSigned(t *testing.T) {
	members := object{
		"system_id": "a", "instance_id": "i", "binding_scope": "per_session", "context": object{"tenant_id": "t"}, "audience": []string{"billing"},
		"attributes": object{"k": 1.5}, "max_children": 0, "certifications": []string{"c"}, "incident_count": 2, "prev_turn_hash": receipt.Sum(nil),
	}
	request := object{"output": "", "design": "merkle", "lifetime_seconds": 90}
	for name, value := range members {
		request[name] = value
	}
	a := start(t, acme, nil).post("/sign", request)
	a.wantAccepted(t, "")
	r := must.Get(attest.ParseChain(a.Bundle)).Leaf()
	for name, value := range members {
		if want := `"` + name + `":` + string(must.Get(json.Marshal(value))); !bytes.Contains(r.SignedBytes(), []byte(want)) {
			t.Errorf("%s is not in %s", want, r.SignedBytes())
		}
	}
	if r.ChainProof.Design != receipt.Merkle || r.ExpiresAt.Sub(r.CreatedAt).Seconds() != 90 || a.ReceiptID != r.ID.String() {
		t.Errorf("signed %s as %s", r.SignedBytes(), a.ReceiptID)
	}
}

func TestBadRequests(t *testing.T) {
	s := start(t, acme, nil)
	parent := string(s.post("/sign", object{"system_id": "a", "output": ""}).ok(t).Bundle)
	const ok = `{"system_id":"a","output":"",`
	for body, detail := range map[string]string{
		``:                                          "there is nothing",
		`[]`:                                        "must be an object",
		`null`:                                      "exactly one of output",
		`{"output":""}`:                             "system_id must be 1 to",
		`{"output":"\ud800"}`:                       "invalid JSON at byte 11",
		`{"output":1}`:                              "output must be a string",
		`{"output_base64":"!"}`:                     "output_base64",
		ok + `"output":"b"}`:                        "duplicate",
		ok + `"output_base64":""}`:                  "exactly one of output",
		ok + `"output_json":1}`:                     "exactly one of output",
		`{"output_json":null}`:                      "output_json is null",
		`{"output_json":{"a":1,"a":2}}`:             "duplicate",
		`{"output_json":[9007199254740993]}`:        "would be rounded",
		ok + `"answers":[{}]}`:                      "answers.0 needs both",
		ok + `"delegation":{}}`:                     "delegation",
		ok + `"Audience":["b"]}`:                    `unknown member "Audience"`,
		ok + `"deployer":"globex"}`:                 `unknown member "deployer"`,
		ok + `"context":{"tenant":"t"}}`:            `unknown member "context.tenant"`,
		ok + `"audience":[]}`:                       "at least one consumer",
		ok + `"prev_turn_hash":"ab"}`:               "64 hex digits",
		ok + `"lifetime_seconds":0}`:                "lifetime_seconds must be",
		ok + `"lifetime_seconds":18446744074}`:      "lifetime_seconds must be",
		ok + `"parent":{"chain":[]}}`:               "parent: a bundle's chain",
		ok + `"joins":[null]}`:                      "empty",
		ok + `"grant":"g"}`:                         "needs the parent",
		ok + `"event":{"type":"thought"}}`:          "event.type must be",
		ok + `"event":{"type":"output"}}`:           "no open turn",
		ok + `"event":{"type":"input","status":1}}`: `unknown member "status"`,
		ok + `"event":{"type":"input","clear_arguments":["a"]}}`: "goes only with",
		ok + `"event":{"type":"tool_call","arguments":[]}}`:      "event.arguments: must be a JSON object",
		ok + `"grant":"g","parent":` + parent + `}`:              "no address is configured",
	} {
		s.post("/sign", body).wantProblem(t, 400, detail)
	}
	s.post("/grants", `{"deployer":"globex"}`).wantProblem(t, 400, "parent is missing")
	s.post("/grants", `{"deployer":"globex","uses":0,"parent":`+parent+`}`).wantProblem(t, 400, "uses must be")
	send("POST", s.public+"/cosign", "", strings.NewReader(`{"grant":"g"}`)).wantProblem(t, 400, "draft is missing")
	send("POST", s.public+"/cosign", "", strings.NewReader(`{"draft":{}}`)).wantProblem(t, 400, "lacks the member")
}

func TestBodyLimits(t *testing.T) {
	server := must.Get(sidecar.New(sidecar.Config{Signer: acme, Tokens: oneToken, Log: slog.New(slog.DiscardHandler)}))
	for route, c := range map[string]struct {
		handler http.Handler
		limit   int
	}{"/sign": {server.LocalHandler(), 16 << 20}, "/cosign": {server.PartnerHandler(), 256 << 10}} {
		body := strings.Repeat(" ", c.limit+1)
		for _, reader := range []io.Reader{strings.NewReader(body), io.MultiReader(strings.NewReader(body))} {
			request, response := httptest.NewRequest("POST", route, reader), httptest.NewRecorder()
			request.Header.Set("Authorization", "Bearer "+token)
			if c.handler.ServeHTTP(response, request); response.Code != 413 {
				t.Errorf("%s with length %d: %d", route, request.ContentLength, response.Code)
			}
		}
	}
}

func FuzzSign(f *testing.F) {
	parent := string(must.Get(must.Get(acme.BeginTurn(f.Context(), attest.Statement{System: "a"})).Chain().MarshalJSON()))
	f.Add(`{"system_id":"a","output":"","lifecycle":{"event":"reload"},"segment":{},"parent":` + parent + `}`)
	f.Add(`{"output":"","event":{"type":"output"},"attributes":{"a":1.0},"joins":[` + parent + `],"parent":` + parent + `}`)
	task := attest.Task{Parent: must.Get(globex.Sign(f.Context(), attest.Statement{System: "b"})), Deployer: "acme", System: "a"}
	f.Add(`{"output":"","bundle":false,"delegation":` + string(must.Get(json.Marshal(must.Get(globex.Delegate(f.Context(), task))))) + `}`)
	handler := must.Get(sidecar.New(sidecar.Config{Signer: acme, Tokens: oneToken, Log: slog.New(slog.DiscardHandler)})).LocalHandler()
	f.Fuzz(func(t *testing.T, body string) {
		request, response := httptest.NewRequest("POST", "/sign", strings.NewReader(body)), httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+token)
		handler.ServeHTTP(response, request)
		var a answer
		if err := json.Unmarshal(response.Body.Bytes(), &a); err != nil || response.Code >= 500 {
			t.Fatalf("%d %s: %v", response.Code, response.Body, err)
		}
		if _, err := receipt.Parse(a.Receipt); (err == nil) != (response.Code == 200) {
			t.Fatalf("%d %s: %v", response.Code, response.Body, err)
		}
		if _, err := attest.ParseChain(a.Bundle); a.Bundle != nil && err != nil {
			t.Fatalf("%d %s: %v", response.Code, response.Body, err)
		}
	})
}

func TestListenersAreApart(t *testing.T) {
	s := start(t, acme, nil)
	for _, route := range []string{"/sign", "/delegations", "/grants"} {
		for _, authorization := range []string{"", "Bearer", "Bearer " + token + "x", "Basic " + token} {
			send("POST", s.local+route, authorization, nil).wantProblem(t, 401, "token")
		}
		send("POST", s.public+route, "Bearer "+token, nil).wantProblem(t, 404, "no such route")
		send("POST", s.metrics+route, "Bearer "+token, nil).wantProblem(t, 404, "no such route")
		send("GET", s.local+route, "Bearer "+token, nil).wantProblem(t, 405, "POST")
	}
	s.post("/cosign", "{}").wantProblem(t, 404, "no such route")
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		if _, err := sidecar.Loopback(address); err == nil {
			t.Errorf("%s passed for loopback", address)
		}
	}
}

func TestGuideRecordsATurn(t *testing.T) {
	s := start(t, acme, nil)
	var steps []answer
	var parent any
	for line := range strings.Lines(doctest.Read(t, guide).Under("Turns").Code(t, "json")[0]) {
		var request object
		if err := json.Unmarshal([]byte(line), &request); err != nil {
			t.Fatal(err)
		}
		request["parent"] = parent
		steps = append(steps, s.post("/sign", request).ok(t))
		parent = steps[len(steps)-1].Bundle
	}
	last := steps[len(steps)-1]
	last.wantAccepted(t, "Refund approved.")
	chain := must.Get(attest.ParseChain(last.Bundle)).Bundle().Chain
	if leaf := chain.Leaf(); *leaf.Event.ToolCalls != 2 || leaf.Context.RequestID != "req-7" || steps[1].CallID != "c1" {
		t.Errorf("the output is %s", leaf.SignedBytes())
	}
	if bytes.Contains(last.Bundle, []byte("ann@example.com")) || !bytes.Contains(last.Bundle, []byte(`"region":"eu"`)) {
		t.Errorf("wrong arguments are in clear: %s", last.Bundle)
	}
	if hash := must.Get(steps[1].ArgumentsSalt.Hash(object{"email": "ann@example.com"})); hash != *chain[1].Event.ArgumentsHash {
		t.Error("the salt does not prove the arguments")
	}
}

func TestGuideSignsAStream(t *testing.T) {
	s, consumer := start(t, acme, nil), attesttest.NewConsumer(acme)
	var before any
	var last answer
	for line := range strings.Lines(doctest.Read(t, guide).Under("Streams").Code(t, "json")[0]) {
		var request object
		if err := json.Unmarshal([]byte(line), &request); err != nil {
			t.Fatal(err)
		}
		request["segment"].(object)["after"] = before
		last = s.post("/sign", request).ok(t)
		if err := consumer.AcceptJSON(last.Bundle, request["output"].(string)); err != nil {
			t.Fatal(err)
		}
		before = last.Bundle
	}
	if segment := must.Get(attest.ParseChain(last.Bundle)).Leaf().Segment; !segment.Final || segment.Index != 2 {
		t.Errorf("the last segment is %+v", segment)
	}
}

func TestTheSaltComesBesideTheBundleAndNowhereElse(t *testing.T) {
	s := start(t, acme, nil)
	digest := receipt.Sum([]byte("no"))
	var secrets []string
	for form, value := range (object{"output": "no", "output_base64": "bm8=", "output_sha256": digest}) {
		a := s.post("/sign", object{"system_id": "a", "event": object{"type": "input"}, form: value}).ok(t)
		if a.OutputSalt == nil || must.Get(attest.ParseChain(a.Bundle)).Leaf().OutputHash != a.OutputSalt.Hash(digest) {
			t.Fatalf("with %s, the salt %v does not open %s", form, a.OutputSalt, a.Bundle)
		}
		salt := hex.EncodeToString(a.OutputSalt[:])
		secrets = append(secrets, salt)
		released := s.post("/sign", object{"event": object{"type": "output"}, "output": "Sorry.", "parent": a.Bundle})
		released.wantAccepted(t, "Sorry.")
		if bundle := string(released.Bundle); released.OutputSalt != nil || strings.Contains(bundle, salt) || strings.Contains(bundle, digest.String()) {
			t.Errorf("the output has the salt %v and the bundle %s", released.OutputSalt, bundle)
		}
	}
	log := s.stop()
	for _, secret := range append(secrets, digest.String()) {
		if strings.Contains(log, secret) {
			t.Errorf("%s is in the log", secret)
		}
	}
}

func TestAMisreadNumberIsNeverSigned(t *testing.T) {
	s := start(t, acme, nil)
	const call = `"event":{"type":"tool_call","call_id":"%s","tool":{"name":"t","version":"1"},"policy":{"id":"p","version":"1","decision":"allow"},"arguments":{"amount":NUMBER}%s}`
	sign := func(parent answer, members, number string) answer {
		return s.post("/sign", `{"system_id":"a","output":"","parent":`+string(parent.Bundle)+","+strings.Replace(members, "NUMBER", number, 1)+"}")
	}
	input := s.post("/sign", object{"system_id": "a", "output": "", "event": object{"type": "input"}}).ok(t)
	called := sign(input, fmt.Sprintf(call, "first", ""), "1").ok(t)
	for members, where := range map[string]string{
		`"attributes":{"amount":NUMBER}`:                             "amount",
		`"max_children":NUMBER`:                                      "max_children",
		`"lifetime_seconds":NUMBER`:                                  "lifetime_seconds",
		fmt.Sprintf(call, "second", ""):                              "amount",
		fmt.Sprintf(call, "second", `,"clear_arguments":["amount"]`): "amount",
		`"event":{"type":"tool_result","call_id":"first","status":200,"latency_ms":NUMBER}`: "latency_ms",
	} {
		sign(called, members, "1000").ok(t)
		for _, number := range attesttest.MisreadNumbers() {
			sign(called, members, number).wantProblem(t, 400, where)
		}
	}
}

func TestALatencyIsSignedAsGivenOrRefused(t *testing.T) {
	s := start(t, acme, nil)
	input := s.post("/sign", object{"system_id": "a", "output": "", "event": object{"type": "input"}}).ok(t)
	called := s.post("/sign", `{"parent":`+string(input.Bundle)+`,"event":{"type":"tool_call","call_id":"c",`+
		`"tool":{"name":"t","version":"1"},"policy":{"id":"p","version":"1","decision":"allow"}}}`).ok(t)
	result := func(latency string) answer {
		return s.post("/sign", `{"output":"","parent":`+string(called.Bundle)+
			`,"event":{"type":"tool_result","call_id":"c","status":200,"latency_ms":`+latency+`}}`)
	}
	if bundle := string(result("4321.50").ok(t).Bundle); !strings.Contains(bundle, `"latency_ms":4321.5,`) {
		t.Errorf("the given latency is not in %s", bundle)
	}
	result("9007199254740993").wantProblem(t, 400, "would be rounded")
	result(`"slow"`).wantProblem(t, 400, "event.latency_ms must be a number")
}
