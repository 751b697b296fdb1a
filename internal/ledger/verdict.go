// Package ledger appends verdicts, deposits and retained content, and reads them back.
package ledger

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/strictjson/jsonnumber"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// MaxRejectedBytes bounds the receipts kept with a rejection, which anyone with a token can cause.
const MaxRejectedBytes = 256 << 10

// maxCanonicalBytes bounds the malformed receipts that Digest puts in order, which
// takes many times their size. However it is spelt, one that is kept is smaller.
const maxCanonicalBytes = 8 * MaxRejectedBytes

// Verdict is one stored verdict. Answer and Inputs are RFC 8785 canonical JSON.
type Verdict struct {
	ID       uuid.UUID
	Consumer string
	Answer   []byte // an api.Verdict
	Inputs   []byte // an Inputs
	Bundle   Packed // a receipt.Bundle; empty if not even the failing receipt was kept
}

// Inputs is what checks 1 to 12 read, besides the verdict's own consumer and
// time. Its members are in alphabetical order, which makes its JSON canonical.
type Inputs struct {
	Expect *api.Expect `json:"expect,omitzero"`
	// FactsSHA256 is the digest of the keys and policies as they stood at RegistryVersion.
	FactsSHA256 receipt.Hash `json:"facts_sha256"`
	// Floor is set if pruning, and not the clock, made a receipt count as expired.
	Floor              time.Time       `json:"floor,omitzero"`
	LeewaySeconds      float64         `json:"leeway_seconds"`
	MaxLifetimeSeconds float64         `json:"max_lifetime_seconds"`
	Outputs            []verify.Output `json:"outputs"`
	// ReceiptsSHA256 is the Digest of the bundle that was presented.
	ReceiptsSHA256  receipt.Hash `json:"receipts_sha256"`
	RegistryVersion int64        `json:"registry_version"`
	// RemnantSHA256 is set if the bundle was too large to keep, and is the Digest of what was kept.
	RemnantSHA256 *receipt.Hash `json:"remnant_sha256,omitzero"`
	// RulesVersion is absent from verdicts of verify.RulesV1. Read it through Rules.
	RulesVersion verify.Rules     `json:"rules_version,omitzero"`
	Witnesses    []verify.Witness `json:"witnesses,omitzero"`
}

// Rules returns the version of the rules that gave the verdict.
func (in *Inputs) Rules() verify.Rules { return cmp.Or(in.RulesVersion, verify.RulesV1) }

// Encode makes the row for a verdict. It fills in the digests of the receipts.
func Encode(answer *api.Verdict, inputs Inputs, bundle *receipt.Bundle, result *verify.Result) (row Verdict, err error) {
	buffers := packPool.Get().(*packBuffers)
	defer buffers.release()
	buffers.whole = bundle.AppendJSON(buffers.whole[:0])
	kept := buffers.whole
	inputs.ReceiptsSHA256 = Digest(bundle)
	if !result.Valid && len(kept) > MaxRejectedBytes {
		remnant := &receipt.Bundle{}
		kept = nil
		if failed := result.Failed(bundle); len(failed.JSON()) <= MaxRejectedBytes {
			remnant.Chain = receipt.Chain{failed}
			kept = remnant.AppendJSON(nil)
		}
		inputs.RemnantSHA256 = new(Digest(remnant))
	}
	row = Verdict{ID: answer.ID, Consumer: answer.Consumer, Bundle: buffers.pack(kept)}
	if row.Answer, err = json.Marshal(answer); err == nil {
		row.Inputs, err = json.Marshal(&inputs)
	}
	return row, err
}

// Digest identifies a bundle's receipts, envelopes and arrangement, however
// its JSON is spelt. Stored verdicts commit to it, so it must not change.
func Digest(bundle *receipt.Bundle) receipt.Hash {
	buf := make([]byte, 0, 1024)
	for _, chain := range bundle.Chains() {
		buf = append(buf, 'c')
		for _, r := range chain {
			if r.Err() == nil {
				buf = append(append(append(append(buf, 'r'), r.ID[:]...), r.KeyID[:]...), r.Signature[:]...)
				continue
			}
			// It was valid JSON when it was parsed, so neither step fails or need look for duplicates.
			value, trusted := jsontext.Value(r.JSON()), jsontext.AllowDuplicateNames(true)
			if _ = value.Compact(trusted); len(value) <= maxCanonicalBytes {
				value = jsonnumber.Shorten(value) // or a misread number would share the digest of another
				_ = value.Canonicalize(trusted)
			}
			sum := sha256.Sum256(value)
			buf = append(append(buf, 'm'), sum[:]...)
		}
	}
	return receipt.Sum(buf)
}

// Decoded is a stored verdict, parsed.
type Decoded struct {
	api.Verdict
	Inputs Inputs
	Bundle receipt.Bundle
}

// Decode parses a row.
func (v *Verdict) Decode() (*Decoded, error) {
	d := new(Decoded)
	err := json.Unmarshal(v.Answer, &d.Verdict)
	if err == nil {
		err = json.Unmarshal(v.Inputs, &d.Inputs)
	}
	if err == nil {
		err = d.ReadBundle(v.Bundle)
	}
	if err != nil {
		return nil, fmt.Errorf("verdict %s is damaged: %w", v.ID, err)
	}
	return d, nil
}

// ReadBundle sets Bundle to the receipts as the verdict's own rules read them.
func (d *Decoded) ReadBundle(packed Packed) error {
	if err := packed.Decode(&d.Bundle); err != nil {
		return err
	}
	if d.Inputs.Rules() == verify.RulesV1 {
		d.Bundle.RefuseMember("output_salted")
	}
	return nil
}

// Stored puts the verdict as the API gives it.
func (d *Decoded) Stored() *api.StoredVerdict {
	stored := &api.StoredVerdict{Verdict: d.Verdict, Receipts: d.Bundle.Chain, AuxiliaryChains: d.Bundle.AuxiliaryChains}
	if d.Inputs.RemnantSHA256 != nil {
		stored.ReceiptsSHA256 = &d.Inputs.ReceiptsSHA256
	}
	return stored
}
