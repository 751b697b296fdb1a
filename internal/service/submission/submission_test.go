package submission_test

import (
	"bytes"
	"mime/multipart"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/packing"
	"github.com/verifierd/verifierd/internal/service/submission"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

const boundary = "edge"

var (
	issuer = New(1, time.Date(2027, 1, 2, 9, 0, 0, 0, time.UTC))
	root   = issuer.Sign(issuer.NewKey("acme"), nil, receipt.Merkle, Input())
	leaf   = issuer.Sign(issuer.NewKey("bolt"), root, receipt.SignedDAG, Segment("chat", nil, true), Set("attributes.n", 1.5))
)

func form() []byte {
	var body bytes.Buffer
	parts := multipart.NewWriter(&body)
	_ = parts.SetBoundary(boundary)
	_ = parts.WriteField("bundle", string(JSON(leaf.Request()["bundle"])))
	_ = parts.WriteField("output", leaf.Output)
	_ = parts.WriteField("expect", `{"deployer":"core"}`)
	_ = parts.Close()
	return body.Bytes()
}

func parseForm(body []byte, purpose verify.Purpose) (*submission.Submission, error) {
	form, err := submission.ReadForm(bytes.NewReader(body), boundary, func(int64) error { return nil })
	if err != nil {
		return nil, err
	}
	return form.Parse(purpose)
}

// A form cut between two parts would otherwise lose its expectation, and pass.
func TestAFormCutShortAnywhereIsRefused(t *testing.T) {
	whole := form()
	for length := range len(whole) + 1 {
		isWhole := length == len(whole) || length == len(whole)-len("\r\n")
		sub, err := parseForm(whole[:length], verify.Act)
		if (err == nil) != isWhole || err == nil && sub.Expect == nil {
			t.Errorf("ending in %q: got the error %v", whole[max(length-30, 0):length], err)
		}
	}
}

func TestJSONOutputs(t *testing.T) {
	const want = `{"a":"é","b":100}`
	var body bytes.Buffer
	parts := multipart.NewWriter(&body)
	_ = parts.SetBoundary(boundary)
	_ = parts.WriteField("bundle", `{"chain":[0]}`)
	_ = parts.WriteField("output_json", "\uFEFF{\"b\": 1e2,\r\n \"a\": \"\\u00e9\"}\r\n")
	_ = parts.WriteField("retain", "true")
	_ = parts.Close()
	for _, purpose := range []verify.Purpose{verify.Act, verify.Inspect, verify.Deposit} {
		if sub, err := parseForm(body.Bytes(), purpose); err != nil || string(sub.Outputs[0].Content) != want {
			t.Errorf("purpose %d: got %+v, %v", purpose, sub, err)
		}
		for members, cause := range map[string]string{
			`null`:               "output_json is null",
			`1,"output":"1"`:     "exactly one",
			`{"a":1,"a":2}`:      "duplicate",
			`[9007199254740993]`: "would be rounded",
		} {
			_, err := submission.Parse([]byte(`{"bundle":{"chain":[0]},"output_json":`+members+`}`), purpose)
			if problem, ok := errkind.Of(err); !ok || problem.Kind != errkind.Invalid || !strings.Contains(problem.Message, cause) {
				t.Errorf("%s: got %v, want %q", members, err, cause)
			}
		}
	}
	_, err := submission.Parse([]byte(`{"bundle":{"chain":[0]},"output_json":[`+strings.Repeat("1e20,", api.MaxBodyBytes/22)+`1e20]}`), verify.Act)
	if problem, ok := errkind.Of(err); !ok || problem.Kind != errkind.TooLarge {
		t.Errorf("an output that grows past the limit got %v", err)
	}
}

// follow takes a parsed request as far as the server would without a database.
func follow(t *testing.T, sub *submission.Submission) {
	verifier := verify.Verifier{Limits: verify.DefaultLimits}
	request := &verify.Request{Purpose: sub.Purpose, Bundle: sub.Bundle, Outputs: sub.Outputs, Expect: sub.Expect, Now: issuer.Now}
	result := verifier.Judge(request, verify.FactsFor(request, issuer.Registry()).Registry())
	for r := range sub.Bundle.Receipts() {
		if id := r.ID.String(); result.Valid && id != root.ID && id != leaf.ID {
			t.Fatalf("accepted %s, which nobody signed", r.JSON())
		}
	}
	report := result.Report(sub.Bundle)
	row, err := ledger.Encode(&api.Verdict{Chain: report.Chain, Detail: report.Detail}, ledger.Inputs{Expect: sub.Expect}, sub.Bundle, &result)
	if err != nil {
		t.Fatal(err)
	}
	row.Bundle = sub.Bundle.AppendJSON(nil)
	packed := must.Get(packing.Pack(nil, packing.Texts{packing.Bundle: row.Bundle}, nil))
	if kept, err := must.Get(packing.Open(packed)).Unpack(nil); err != nil || !bytes.Equal(kept[packing.Bundle], row.Bundle) {
		t.Fatalf("the bundle came back as %q, %v", kept, err)
	}
	stored, err := row.Decode()
	if err != nil || stored.Inputs.RemnantSHA256 == nil && ledger.Digest(&stored.Bundle) != stored.Inputs.ReceiptsSHA256 {
		t.Fatalf("the bundle does not read back: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for _, members := range []Object{
		{}, {"output": Absent, "outputs_hex": []any{nil, "00"}}, {"output": Absent, "output_base64": "aGk="}, {"output": Absent, "output_json": Object{"n": 1.5}}, {"at": "2027-01-02T09:00:00Z"},
		{"bundle.auxiliary_chains": [][]any{{root}, {nil}}, "retain": true, "idempotency_key": "job"},
		{"expect": Object{"deployers": []string{"acme"}, "max_depth": 1, "max_age_seconds": 0.5}},
	} {
		f.Add(JSON(leaf.Request(members)), uint8(verify.Inspect))
	}
	f.Add([]byte(`{"bundle":{"chain":[{"payload":{"schema_version":"v2-jcs","event":{"type":"output"}}}]},"output":""}`), uint8(verify.Act))
	// The ledger packs hex behind the byte 0x01, so that must never get through as itself.
	for _, mark := range []string{"\x01", `\u0001`} {
		f.Add([]byte(`{"bundle":{"chain":[ "0123456789abcdef`+mark+`" ]},"output":""}`), uint8(verify.Act))
	}
	f.Fuzz(func(t *testing.T, body []byte, purpose uint8) {
		sub, err := submission.Parse(body, verify.Purpose(purpose)%(verify.Deposit+1))
		if err == nil {
			follow(t, sub)
			return
		}
		problem, ok := errkind.Of(err)
		if !ok || problem.Kind != errkind.Invalid && problem.Kind != errkind.TooLarge || utf8.RuneCountInString(problem.Message) > 2500 {
			t.Fatalf("got %v, want a short problem that blames the request", err)
		}
	})
}

func FuzzParseMultipart(f *testing.F) {
	f.Add(form())
	f.Add([]byte("--edge\r\nContent-Disposition: form-data; name=bundle\r\n\r\n{\"chain\":[0]}\r\n--edge--"))
	f.Fuzz(func(t *testing.T, body []byte) {
		if sub, err := parseForm(body, verify.Inspect); err == nil {
			if !bytes.Contains(body, []byte("--"+boundary+"--")) {
				t.Fatal("took a form that has no end")
			}
			follow(t, sub)
		}
	})
}
