package receipt_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/receipt"
)

func sign(edits ...Edit) *Receipt {
	issuer := New(1, time.Date(2027, 1, 2, 9, 0, 0, 0, time.UTC))
	return issuer.Sign(issuer.NewKey("bolt"), issuer.Sign(issuer.NewKey("acme"), nil, receipt.SignedDAG), receipt.SignedDAG, edits...)
}

var everyExtension = All(
	Set("context", Object{"request_id": "r", "trace_id": "t", "tenant_id": "n", "actor_id": "a"}), Set("audience", []string{"billing"}),
	Set("depends_on", []string{Sum("")}), Segment("chat", nil, true), Call("a", "allow"),
	Set("event.references", []Object{{"sha256": Sum(""), "label": "l"}}), Set("attributes.signatures", []string{"decoy"}),
)

func TestARelayMayRespellAReceipt(t *testing.T) {
	for _, edit := range []Edit{V2, everyExtension} {
		signed := sign(edit, Set("system_id", "é 日本 😀 <&> \u2028 \u007f"), Set("created_at", "2027-01-02T14:29:59.123456789+05:30"))
		compact := JSON(signed)
		indented := jsontext.Value(bytes.Clone(compact))
		if err := indented.Indent(jsontext.EscapeForHTML(true)); err != nil {
			t.Fatal(err)
		}
		for _, text := range [][]byte{
			compact, append([]byte("\uFEFF"), bytes.ReplaceAll(indented, []byte("\n"), []byte("\r\n"))...), Canonical(signed, "v2"),
			[]byte(strings.NewReplacer(`"ancestry_depth":1`, `"ancestry_depth":1.0`, `"nonce"`, `"n\u006fnce"`).Replace(string(compact))),
		} {
			r, err := receipt.Parse(text)
			if err != nil {
				t.Fatal(err)
			}
			if r.ID.String() != signed.ID || r.Signature.String() != signed.Signature || r.SystemID != signed.Payload["system_id"] {
				t.Errorf("%s was read as %s", text, r.SignedBytes())
			}
			if want := time.Date(2027, 1, 2, 8, 59, 59, 123456789, time.UTC); !r.CreatedAt.Equal(want) {
				t.Errorf("created_at is %s, want %s", r.CreatedAt, want)
			}
		}
	}
}

func wantFault(t *testing.T, r any, want string) {
	t.Helper()
	if _, err := receipt.Parse(JSON(r)); err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 400 {
		t.Errorf("got %.500v, want a short error with %q", err, want)
	}
}

func TestAValueOfTheWrongFormIsNamed(t *testing.T) {
	signed := sign(everyExtension)
	for path, values := range map[string][]any{
		"schema_version": {"v3", "V2", nil},
		"deployer":       {"", "a\x00b", "a\nb", strings.Repeat("é", 129), strings.Repeat("a", 100_000), 1, nil},
		"created_at": {
			"2027-01-02T09:00:00", "2027-01-02 09:00:00Z", "2027-01-02T8:00:00Z", "2027-01-02T08:00:00,5Z", "2027-02-30T08:00:00Z",
			"2027-01-02T08:00:00+24:00", "2027-01-02T08:00:00+00:60", "2027-01-02T08:00:00+0530", "", 0,
		},
		"expires_at":             {"2027-01-02T09:00:00Z"},
		"ancestry_depth":         {-1, 1.5, 4096, "1", true, nil},
		"max_children":           {-1, 1 << 53},
		"nonce":                  {"00", strings.Repeat("g", 32), nil},
		"certifications":         {nil, "a", []any{nil}},
		"chain_proof":            {nil, []int{}},
		"chain_proof.design":     {"no_chain", "hash_only", "naive_sig"},
		"chain_proof.prev_hash":  {"00", 0},
		"chain_proof.signatures": {nil, []string{"00"}},
		"lifecycle.event":        {"merge"},
		"context.tenant_id":      {"", 1},
		"audience":               {[]string{}, "billing"},
		"segment.prev":           {Sum("")},
		"segment.final":          {"true", 1, nil},
		"event.type":             {"thought"},
		"event.policy.decision":  {"Allow"},
		"event.tool.endpoint":    {strings.Repeat("a", 2049)},
		"attributes":             {[]int{}, "a"},
		"attributes.n":           {jsontext.Value("9007199254740993"), jsontext.Value("1e400")},
	} {
		for _, value := range values {
			wantFault(t, signed.Tampered(Set(path, value)), "payload."+path)
		}
	}
	wantFault(t, signed.Tampered(Set("event.arguments_hash", Sum(""))), "exactly one of arguments")
	wantFault(t, signed.Tampered(Result("a"), Set("event.latency_ms", -1)), "latency_ms")
	wantFault(t, signed.Tampered(Set("segment", nil)), "needs a segment")
	for _, value := range []any{nil, 1, "a", []int{}} {
		wantFault(t, value, "a receipt must be an object")
	}
}

func TestMembersAreExactlyThoseOfTheFormat(t *testing.T) {
	old, extended := sign(V2), sign(everyExtension)
	for name := range old.Payload {
		wantFault(t, old.Tampered(Set(name, Absent)), fmt.Sprintf("lacks the member %q", name))
	}
	for name := range extended.Payload {
		if _, isShared := old.Payload[name]; !isShared {
			wantFault(t, old.Tampered(Set(name, nil)), fmt.Sprintf("unknown member %q", name))
		}
	}
	for _, within := range []string{"", "chain_proof.", "lifecycle.", "context.", "segment.", "event.", "event.tool.", "event.policy."} {
		wantFault(t, extended.Tampered(Set(within+"Deployer", "acme")), `unknown member "Deployer"`)
	}
	wantFault(t, Object{"payload": old.Payload, "signature_hex": old.Signature, "key_id": old.KeyID, "note": 1}, `unknown member "note"`)
}

func TestADraftGivesTheManifestAndIDThatAnotherImplementationDoes(t *testing.T) {
	for _, edit := range []Edit{All(V2, Set("system_id", "é😀")), everyExtension} {
		signed := sign(edit)
		parsed, err := receipt.Parse(JSON(signed))
		if err != nil {
			t.Fatal(err)
		}
		payload := parsed.Payload
		payload.ChainProof.Signatures = nil
		draft, err := receipt.NewDraft(&payload)
		if err != nil {
			t.Fatal(err)
		}
		var parent receipt.Hash
		if err := parent.UnmarshalText([]byte(signed.Parent.ID)); err != nil {
			t.Fatal(err)
		}
		cosigned, err := draft.WithEdgeSignatures(parsed.ChainProof.Signatures)
		if err != nil || cosigned.ID.String() != signed.ID {
			t.Fatalf("got %v, %v; want the id %s", cosigned, err, signed.ID)
		}
		for _, d := range []*receipt.Draft{draft, cosigned, &parsed.Draft} {
			if manifest := d.AppendManifest(nil, parent); signed.Key.Sign(manifest) != parsed.ChainProof.Signatures[1].String() {
				t.Errorf("%s is not what was co-signed", manifest)
			}
		}
	}
}

func TestMerkleRootsAgreeWithPairingLevelByLevel(t *testing.T) {
	issuer := New(1, time.Now())
	key := issuer.NewKey("acme")
	var (
		ancestry receipt.Ancestry
		leaf     *Receipt
	)
	for depth := range 70 {
		leaf = issuer.Sign(key, leaf, receipt.Merkle)
		r, err := receipt.Parse(JSON(leaf))
		if err != nil {
			t.Fatal(err)
		}
		// Some are skipped, as in a chain of mixed designs.
		if depth%5 != 3 && ancestry.Proof(receipt.Merkle, receipt.V2JCS).MerkleRoot != r.ChainProof.MerkleRoot {
			t.Errorf("the root over %d ancestors differs", depth)
		}
		ancestry.Add(r.ID)
	}
}

func TestABundleKeepsMalformedReceiptsUpToItsLimit(t *testing.T) {
	var bundle receipt.Bundle
	text := JSON(Object{"chain": []any{sign(), nil}, "auxiliary_chains": [][]int{make([]int, receipt.MaxReceipts-2)}})
	if err := bundle.UnmarshalJSON(text); err != nil || bundle.Chain[0].Err() != nil || bundle.Chain[1].Err() == nil {
		t.Fatalf("got %v, and the faults %v", err, bundle.Err())
	}
	if _, err := receipt.ParseBundle(text); !strings.HasPrefix(fmt.Sprint(err), "auxiliary chain 0, receipt 0: ") {
		t.Errorf("ParseBundle gave %v", err)
	}
	if err := bundle.UnmarshalJSON(bytes.Replace(text, []byte("[[0"), []byte("[[0,0"), 1)); !errors.Is(err, receipt.ErrTooManyReceipts) {
		t.Errorf("one receipt more gave %v", err)
	}
}
