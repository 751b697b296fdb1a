package verify

import (
	"crypto/ed25519"
	"sync"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/verify/sigcheck"
	"github.com/verifierd/verifierd/receipt"
)

// checkSignature is check 4.
func (c *chain) checkSignature(position int) *fault {
	for position >= len(c.signatures) {
		c.signatures = c.verifyAhead(c.signatures, (*chain).claimSignature)
	}
	if c.signatures[position] {
		return nil
	}
	r, other := c.receipts[position], receipt.V2
	if r.SchemaVersion == receipt.V2 {
		other = receipt.V2JCS
	}
	if message, err := receipt.Canonical(r.SignedBytes(), other); err == nil && ed25519.Verify(c.keys[position].PublicKey[:], message, r.Signature[:]) {
		return faultf(api.SignatureInvalid, "the signature is over the payload's %s canonical bytes, but its schema_version is %s", other, r.SchemaVersion)
	}
	return faultf(api.SignatureInvalid, "the signature does not verify under key %s: the payload was changed after signing, or another key signed it", r.KeyID)
}

func (c *chain) claimSignature(b *batch, position int) bool {
	r, key := c.receipts[position], c.keys[position]
	if key == nil {
		return false
	}
	if !b.remembered('s', key.PublicKey[:], r.ID[:], r.Signature[:]) {
		b.claim(key, r.SignedBytes(), &r.Signature)
	}
	return true
}

// lookahead is how many receipts share one call of the signature checker. More
// would save little, and a forged receipt would cost more before it is found.
const lookahead = 16

// verifyAhead extends verified by the next positions. The function adds the
// signatures that one position needs, or returns false if it cannot hold.
func (c *chain) verifyAhead(verified []bool, add func(c *chain, b *batch, position int) bool) []bool {
	b := batches.Get().(*batch)
	defer b.release()
	b.memo = c.Memo
	if verified == nil {
		verified = make([]bool, 0, len(c.receipts))
	}
	from := len(verified)
	for b.position = from; b.position < min(from+lookahead, len(c.receipts)); b.position++ {
		verified = append(verified, add(c, b, b.position))
	}
	valid := b.valid[:len(b.claims)]
	c.Signatures.Verify(b.claims, valid)
	for i, position := range b.owners {
		verified[position] = verified[position] && valid[i]
	}
	for _, news := range b.unknown {
		if verified[news.position] {
			c.Memo.add(news.fingerprint)
		}
	}
	return verified
}

// A batch collects the signatures of several positions.
type batch struct {
	memo      *Memo
	position  int // being added
	claims    []sigcheck.Claim
	owners    []int // the position of each claim
	valid     [2 * lookahead]bool
	unknown   []positionFingerprint
	manifests []byte
}

type positionFingerprint struct {
	position    int
	fingerprint receipt.Hash
}

var batches = sync.Pool{New: func() any { return new(batch) }}

func (b *batch) release() {
	clear(b.claims)
	b.claims, b.owners, b.unknown, b.manifests = b.claims[:0], b.owners[:0], b.unknown[:0], b.manifests[:0]
	batches.Put(b)
}

func (b *batch) claim(key *api.Key, message []byte, signature *receipt.Signature) {
	b.claims = append(b.claims, sigcheck.Claim{Key: (*[32]byte)(&key.PublicKey), Message: message, Signature: (*[64]byte)(signature)})
	b.owners = append(b.owners, b.position)
}

// remembered reports whether this position's signatures have verified before.
// The parts, of fixed sizes, must determine every key, message and signature.
func (b *batch) remembered(kind byte, parts ...[]byte) bool {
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
	b.unknown = append(b.unknown, positionFingerprint{b.position, fingerprint})
	return false
}
