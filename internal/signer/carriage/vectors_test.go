package carriage_test

import (
	stdjson "encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/signer/carriage"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

type vector struct {
	Name      string `json:"name"`
	Kind      string `json:"kind"`
	Method    string `json:"method,omitzero"`
	Received  string `json:"received"`
	Signed    string `json:"signed"`
	SHA256    string `json:"sha256,omitzero"`
	Tool      string `json:"tool,omitzero"`
	Forwarded string `json:"forwarded,omitzero"`
	Error     string `json:"error,omitzero"`
}

var vectors = func() (file struct{ Accepted, Refused, Exchange []vector }) {
	for _, name := range []string{"testdata/vectors.json", "testdata/exchange.json"} {
		must.Do(json.Unmarshal(must.Get(os.ReadFile(name)), &file, json.MatchCaseInsensitiveNames(true)))
	}
	return file
}()

// parsed is what every kind of content has in common.
type parsed struct {
	signed   string
	tool     string
	evidence *carriage.Evidence
	wire     func(*carriage.Evidence) ([]byte, error)
}

func (v vector) parse(text []byte) (parsed, error) {
	switch v.Kind {
	case "request":
		request, evidence, err := carriage.ParseRequest(text)
		if err != nil {
			return parsed{}, err
		}
		return parsed{signed: string(request.Bytes()), evidence: evidence, wire: request.Wire}, nil
	case "event":
		event, evidence, err := carriage.ParseEvent(text)
		if err != nil {
			return parsed{}, err
		}
		return parsed{signed: string(event.Bytes()), evidence: evidence, wire: event.Wire}, nil
	case "task":
		event, evidence, err := carriage.ParseTask(text)
		if err != nil {
			return parsed{}, err
		}
		return parsed{signed: string(event.Bytes()), evidence: evidence, wire: event.TaskWire}, nil
	case "call":
		call, evidence, err := carriage.ParseCall(v.Method, text)
		if err != nil {
			return parsed{}, err
		}
		return parsed{signed: string(call.Arguments), tool: call.Tool, evidence: evidence, wire: call.Wire}, nil
	}
	result, evidence, err := carriage.ParseResult(text)
	if err != nil {
		return parsed{}, err
	}
	return parsed{signed: string(result.Bytes()), evidence: evidence, wire: result.Wire}, nil
}

// checkDecoding compares the decoded copy of a request or an event with what the SDK decodes.
func checkDecoding(t *testing.T, text []byte) {
	if request, _, err := carriage.ParseRequest(text); err == nil {
		var want a2a.SendMessageRequest
		if err := stdjson.Unmarshal(request.Bytes(), &want); err != nil || !reflect.DeepEqual(request.Params, &want) {
			t.Errorf("the SDK decodes %s differently: %v", request.Bytes(), err)
		}
	}
	if event, _, err := carriage.ParseEvent(text); err == nil {
		var want a2a.StreamResponse
		if err := stdjson.Unmarshal(event.Bytes(), &want); err != nil || !reflect.DeepEqual(event.Value, want.Event) {
			t.Errorf("the SDK decodes %s differently: %v", event.Bytes(), err)
		}
	}
}

func TestAcceptedVectors(t *testing.T) {
	for _, v := range vectors.Accepted {
		t.Run(v.Name, func(t *testing.T) {
			got, err := v.parse([]byte(v.Received))
			if err != nil {
				t.Fatal(err)
			}
			if got.signed != v.Signed || got.tool != v.Tool || got.evidence != nil {
				t.Errorf("got %+v, want %s", got, v.Signed)
			}
			if sum := receipt.Sum([]byte(v.Signed)).String(); sum != v.SHA256 {
				t.Errorf("the hash is %s", sum)
			}
			forwarded := string(must.Get(got.wire(nil)))
			want := v.Signed
			switch v.Kind {
			case "call":
				want = v.Forwarded
			case "task":
				forwarded = `{"task":` + forwarded + `}`
			}
			if forwarded != want {
				t.Errorf("forwards %s, want %s", forwarded, want)
			}
		})
	}
}

func TestRefusedVectors(t *testing.T) {
	for _, v := range vectors.Refused {
		if _, err := v.parse([]byte(v.Received)); err == nil || !strings.Contains(err.Error(), v.Error) {
			t.Errorf("%s: got %v, want an error with %q", v.Name, err, v.Error)
		}
	}
}

func TestExchangeVectorsAreSignedByTheirEvidence(t *testing.T) {
	var held []*carriage.Event
	for _, v := range vectors.Exchange {
		got := must.Get(v.parse([]byte(v.Received)))
		if v.Kind == "event" {
			if event, _, _ := carriage.ParseEvent([]byte(v.Received)); !event.IsAnswer() {
				held = append(held, event)
				if got.evidence == nil {
					continue
				}
				got.signed = string(must.Get(carriage.ProgressBytes(held...)))
			}
		}
		if got.signed != v.Signed {
			t.Errorf("%s: signs %s, want %s", v.Name, got.signed, v.Signed)
		}
		hash := receipt.Sum([]byte(got.signed))
		var want receipt.Hash
		if delegation := got.evidence.Delegation; delegation != nil {
			hash = delegation.Salt().Hash(hash)
			want = delegation.Draft().OutputHash
		} else {
			want = got.evidence.Chain.Leaf().OutputHash
		}
		if got.evidence.Salt != nil {
			hash = got.evidence.Salt.Hash(hash)
		}
		if hash != want {
			t.Errorf("%s: the evidence signs %s, and not %s", v.Name, want, hash)
		}
	}
}

func sampleEvidence(t testing.TB, kind string) *carriage.Evidence {
	signer := must.Get(attest.GenerateSigner("acme"))
	chain := must.Get(signer.Sign(t.Context(), attest.Statement{System: "buyer"}))
	if kind == "request" {
		return &carriage.Evidence{Delegation: must.Get(signer.Delegate(t.Context(), attest.Task{Parent: chain, Deployer: "globex", System: "supplier"}))}
	}
	return &carriage.Evidence{Chain: chain, Salt: new(receipt.NewSalt())}
}

// checkSurvival has relay decode and encode each vector as it is sent, with evidence, and
// checks that the signed bytes and the evidence are the same afterwards.
func checkSurvival(t *testing.T, relay func([]vector) []string) {
	var sent []vector
	for _, v := range vectors.Accepted {
		v.Received = string(must.Get(must.Get(v.parse([]byte(v.Received))).wire(sampleEvidence(t, v.Kind))))
		sent = append(sent, v)
	}
	sent = append(sent, vectors.Exchange...)
	relayed := relay(sent)
	for i, v := range sent {
		before := must.Get(v.parse([]byte(v.Received)))
		after, err := v.parse([]byte(relayed[i]))
		if err != nil || after.signed != before.signed {
			t.Errorf("%s: %s became %s: %v", v.Name, before.signed, after.signed, err)
		}
		if string(must.Get(json.Marshal(after.evidence))) != string(must.Get(json.Marshal(before.evidence))) {
			t.Errorf("%s: the evidence changed", v.Name)
		}
	}
}

func TestVectorsSurviveTheGoSDKs(t *testing.T) {
	checkSurvival(t, func(sent []vector) (relayed []string) {
		for _, v := range sent {
			value := map[string]any{
				"request":            new(a2a.SendMessageRequest),
				"event":              new(a2a.StreamResponse),
				"task":               new(a2a.Task),
				"calltools/call":     new(mcp.CallToolParams),
				"callresources/read": new(mcp.ReadResourceParams),
				"result":             new(mcp.CallToolResult),
			}[v.Kind+v.Method]
			must.Do(stdjson.Unmarshal([]byte(v.Received), value))
			relayed = append(relayed, string(must.Get(stdjson.Marshal(value))))
		}
		return relayed
	})
}

func FuzzParse(f *testing.F) {
	for _, group := range [][]vector{vectors.Accepted, vectors.Refused, vectors.Exchange} {
		for _, v := range group {
			f.Add([]byte(v.Received))
		}
	}
	evidence := map[bool]*carriage.Evidence{true: sampleEvidence(f, "request"), false: sampleEvidence(f, "event")}
	kinds := []vector{{Kind: "request"}, {Kind: "event"}, {Kind: "task"}, {Kind: "result"}, {Kind: "call", Method: "tools/call"}, {Kind: "call", Method: "prompts/get"}}
	f.Fuzz(func(t *testing.T, text []byte) {
		checkDecoding(t, text)
		for _, v := range kinds {
			first, err := v.parse(text)
			if err != nil {
				continue
			}
			if canonical := must.Get(receipt.CanonicalJSON([]byte(first.signed))); string(canonical) != first.signed {
				t.Errorf("%s: %s is not canonical", v.Kind, first.signed)
			}
			for _, attached := range []*carriage.Evidence{nil, evidence[v.Kind == "request"]} {
				second, err := v.parse(must.Get(first.wire(attached)))
				if err != nil || second.signed != first.signed || (second.evidence == nil) != (attached == nil) {
					t.Errorf("%s: %s arrived as %+v: %v", v.Kind, first.signed, second, err)
				}
			}
		}
	})
}
