package verify

import (
	"crypto/ed25519"
	"sync"
	"sync/atomic"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/verify/sigcheck"
	"github.com/verifierd/verifierd/receipt"
)

// checkSignature requires the receipt's signature to be valid under its key.
func (c *chain) checkSignature(position int) *fault {
	for position >= len(c.signatures) {
		c.signatures = c.verifyAhead(c.signatures, (*chain).claimSignature)
	}
	if c.signatures[position] {
		return nil
	}
	// Signing the other version's canonical bytes is a common mistake, so name it.
	r := c.receipts[position]
	other := receipt.V2
	if r.SchemaVersion == receipt.V2 {
		other = receipt.V2JCS
	}
	if message, err := receipt.Canonical(r.SignedBytes(), other); err == nil && ed25519.Verify(c.keys[position].PublicKey[:], message, r.Signature[:]) {
		return faultf(api.SignatureInvalid, "the signature is over the payload's %s canonical bytes, but its schema_version is %s", other, r.SchemaVersion)
	}
	return faultf(api.SignatureInvalid, "the signature does not verify under key %s: the payload was changed after signing, or another key signed it", r.KeyID)
}

// claimSignature adds the receipt's own signature to the batch. It returns false if
// the receipt has no pinned key.
func (c *chain) claimSignature(b *batch, position int) bool {
	r, key := c.receipts[position], c.keys[position]
	if key == nil {
		return false
	}
	if !b.isInBundleMemo(c.BundleMemo.slot(r, ownSignature), signers{key: key}) && !b.isInMemo('s', key.PublicKey[:], r.ID[:], r.Signature[:]) {
		b.claim(key, r.SignedBytes(), &r.Signature)
	}
	return true
}

// lookahead is how many receipts have their signatures verified in one batch. A
// larger batch would save little, and would waste more work on a forged chain.
const lookahead = 16

// verifyAhead verifies the signatures of the next lookahead positions in one batch,
// and appends a result for each position to verified. The function add puts one
// position's signatures in the batch, or returns false if that position fails
// without any being verified.
func (c *chain) verifyAhead(verified []bool, add func(c *chain, b *batch, position int) bool) []bool {
	b := batches.Get().(*batch)
	defer b.release()
	b.memo = c.Memo
	if verified == nil {
		verified = make([]bool, 0, len(c.receipts))
	}
	from := len(verified)
	for position := from; position < min(from+lookahead, len(c.receipts)); position++ {
		b.position = position
		verified = append(verified, add(c, b, position))
	}
	valid := b.valid[:len(b.claims)]
	c.Signatures.Verify(b.claims, valid)
	for i, position := range b.owners {
		verified[position] = verified[position] && valid[i]
	}
	for _, entry := range b.notInMemo {
		if verified[entry.position] {
			c.Memo.add(entry.fingerprint)
		}
	}
	for _, entry := range b.notInBundleMemo {
		if verified[entry.position] {
			entry.slot.Store(new(entry.signers))
		}
	}
	return verified
}

// A batch collects the signatures of several positions.
type batch struct {
	memo            *Memo
	position        int // the position whose signatures are being added
	claims          []sigcheck.Claim
	owners          []int // the position of each claim
	valid           [2 * lookahead]bool
	notInMemo       []positionFingerprint
	notInBundleMemo []positionSigners
	manifests       []byte
}

type positionSigners struct {
	position int
	slot     *atomic.Pointer[signers]
	signers  signers
}

type positionFingerprint struct {
	position    int
	fingerprint receipt.Hash
}

var batches = sync.Pool{New: func() any { return new(batch) }}

func (b *batch) release() {
	clear(b.claims)
	b.claims = b.claims[:0]
	b.owners = b.owners[:0]
	b.notInMemo = b.notInMemo[:0]
	clear(b.notInBundleMemo)
	b.notInBundleMemo = b.notInBundleMemo[:0]
	b.manifests = b.manifests[:0]
	batches.Put(b)
}

func (b *batch) claim(key *api.Key, message []byte, signature *receipt.Signature) {
	b.claims = append(b.claims, sigcheck.Claim{Key: (*[32]byte)(&key.PublicKey), Message: message, Signature: (*[64]byte)(signature)})
	b.owners = append(b.owners, b.position)
}

// isInBundleMemo reports whether the current position's signatures have been verified
// under these signers. If not, that is stored in slot once they prove valid. slot may be nil.
func (b *batch) isInBundleMemo(slot *atomic.Pointer[signers], under signers) bool {
	if slot == nil {
		return false
	}
	if last := slot.Load(); last != nil && *last == under {
		return true
	}
	b.notInBundleMemo = append(b.notInBundleMemo, positionSigners{b.position, slot, under})
	return false
}

// isInMemo reports whether the current position's signatures have been verified
// before. If not, they are added to the memo once they prove valid. The parts must
// have fixed sizes, and together must determine every key, message and signature.
func (b *batch) isInMemo(kind byte, parts ...[]byte) bool {
	if b.memo == nil {
		return false
	}
	buf := append(make([]byte, 0, 129), kind)
	for _, part := range parts {
		buf = append(buf, part...)
	}
	fingerprint := receipt.Sum(buf)
	if b.memo.has(fingerprint) {
		return true
	}
	b.notInMemo = append(b.notInMemo, positionFingerprint{b.position, fingerprint})
	return false
}
