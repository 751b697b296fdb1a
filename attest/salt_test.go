package attest_test

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/receipt"
)

// saltedHash follows the protocol's formula, and not the code under test.
func saltedHash(salt *receipt.Salt, content []byte) receipt.Hash {
	digest := sha256.Sum256(content)
	return sha256.Sum256(slices.Concat(salt[:], digest[:]))
}

func TestPromptsAndResultsAreSaltedAndOutputsAreNot(t *testing.T) {
	turn := beginTurn()
	call := must(turn.Call(ctx, attest.ToolCall{Tool: search, Policy: allow}))
	must(call.Result(ctx, 200, attest.Statement{OutputHash: new(receipt.Sum([]byte("no")))}))
	chain := must(turn.Output(ctx, attest.Statement{Output: []byte("Sorry.")}))
	wantAccepted(t, chain, "Sorry.")

	receipts, salts := chain.Bundle().Chain, chain.OutputSalts()
	serialised := fmt.Sprintf("%s %+v", must(json.Marshal(chain)), chain)
	for position, content := range map[int][]byte{0: []byte("prompt"), 2: []byte("no")} {
		r, salt := receipts[position], salts[position]
		if salt == nil || !r.OutputSalted || r.OutputHash != saltedHash(salt, content) {
			t.Fatalf("the salt %v does not open %s", salt, r.SignedBytes())
		}
		for _, secret := range []string{hex.EncodeToString(salt[:]), receipt.Sum(content).String()} {
			if strings.Contains(serialised, secret) {
				t.Errorf("%s is in the bundle", secret)
			}
		}
	}
	for position, content := range map[int][]byte{1: nil, 3: []byte("Sorry.")} {
		if r := receipts[position]; salts[position] != nil || r.OutputSalted || r.OutputHash != receipt.Sum(content) {
			t.Errorf("%s should have a plain hash", r.SignedBytes())
		}
	}
	if *salts[0] == *salts[2] || beginTurn().Chain().Leaf().OutputHash == receipts[0].OutputHash {
		t.Error("a salt was used twice")
	}
	if parsed := viaJSON(chain).OutputSalts(); !slices.Equal(parsed, make([]*receipt.Salt, 4)) {
		t.Errorf("a parsed chain has the salts %v", parsed)
	}
}

func TestEachLineOfAStreamedPromptHasItsSaltBesideItsReceipt(t *testing.T) {
	var wire bytes.Buffer
	stream := acme.Stream(ctx, attest.Statement{System: "agent", Event: &receipt.Event{Type: receipt.EventInput}}, attest.NDJSON(&wire))
	stream.SetGatherTime(0)
	must(stream.Write([]byte("yes")))
	must(stream.Write([]byte("yes")))
	hashes := map[receipt.Hash]bool{}
	for text := range bytes.Lines(wire.Bytes()) {
		var line struct {
			Bundle  *attest.Chain    `json:"bundle"`
			Receipt *receipt.Receipt `json:"receipt"`
			Output  []byte           `json:"output_base64"`
			Salt    *receipt.Salt    `json:"output_salt"`
		}
		if err := json.Unmarshal(text, &line); err != nil || line.Salt == nil {
			t.Fatalf("%s: %v", text, err)
		}
		leaf := cmp.Or(line.Receipt, line.Bundle.Leaf())
		if leaf.OutputHash != saltedHash(line.Salt, line.Output) {
			t.Fatalf("the salt does not open %s", text)
		}
		hashes[leaf.OutputHash] = true
	}
	if len(hashes) != 2 {
		t.Errorf("two equal segments have %d hashes", len(hashes))
	}
}
