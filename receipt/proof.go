package receipt

import (
	"encoding/hex"
	"math/bits"
)

// Design says how a receipt is tied to its parent.
type Design string

const (
	// LinkedList commits to the parent's id.
	LinkedList Design = "linked_list"
	// Merkle commits to the ids of all ancestors.
	Merkle Design = "merkle"
	// SignedDAG carries the parent's co-signature, and so its consent.
	SignedDAG Design = "signed_dag"
)

// Proof is a payload's chain_proof, which links the receipt to its ancestors.
// Signatures holds one co-signature for each name in CoSigners.
type Proof struct {
	Design     Design      `json:"design"`
	PrevHash   Commitment  `json:"prev_hash"`
	MerkleRoot Commitment  `json:"merkle_root"`
	CoSigners  []string    `json:"co_signers"`
	Signatures []Signature `json:"signatures"`
}

// Commitment is the value of prev_hash or merkle_root: a hash, the empty string or
// null. The zero value is null. Commitments can be compared with ==.
type Commitment struct {
	hash           Hash
	isHash, isText bool
}

// CommitTo returns the commitment to a hash.
func CommitTo(h Hash) Commitment { return Commitment{hash: h, isHash: true, isText: true} }

// Hash returns the hash, if the commitment is one.
func (c Commitment) Hash() (Hash, bool) { return c.hash, c.isHash }

// String returns the commitment as JSON.
func (c Commitment) String() string {
	switch {
	case c.isHash:
		return `"` + c.hash.String() + `"`
	case c.isText:
		return `""`
	}
	return "null"
}

// MarshalJSON writes a hash, "" or null.
func (c Commitment) MarshalJSON() ([]byte, error) { return []byte(c.String()), nil }

func (p *Proof) decode(value field) {
	members := value.object()
	p.Design = oneOf(members.need("design"), LinkedList, Merkle, SignedDAG)
	p.PrevHash = decodeCommitment(members.need("prev_hash"))
	p.MerkleRoot = decodeCommitment(members.need("merkle_root"))
	p.CoSigners = list(members.need("co_signers"), field.name)
	signatures := members.need("signatures")
	p.Signatures = list(signatures, field.signature)
	value.doc.edgeSignatures = signatures.node
	members.refuseOthers()
}

func decodeCommitment(value field) Commitment {
	switch {
	case value.isNull():
		return Commitment{}
	case value.raw == `""`:
		return Commitment{isText: true}
	}
	return CommitTo(value.hash())
}

// Ancestry collects the ids of a receipt's ancestors, root first, and derives the
// chain proof from them. The zero value has no ancestors, as for a root. Calling
// Proof after each of n calls of Add takes O(n log n) time in total.
type Ancestry struct {
	last    Hash
	pending []Hash // the ids that are not yet folded into peaks
	hashed  int    // how many ids are folded into peaks
	peaks   []Hash // roots of the complete subtrees, largest first
}

// Add appends the next ancestor.
func (a *Ancestry) Add(id Hash) {
	a.last = id
	a.pending = append(a.pending, id)
}

// With returns a copy of a with the next ancestor appended, and leaves a unchanged.
// The copy takes O(log n) memory. Until Add is called on it, any number of
// goroutines may call its With and Proof.
func (a *Ancestry) With(id Hash) Ancestry {
	next := Ancestry{last: id, hashed: a.hashed, peaks: append(make([]Hash, 0, len(a.peaks)+1), a.peaks...)}
	for _, pending := range a.pending {
		next.fold(pending)
	}
	next.fold(id)
	return next
}

// Proof returns the proof that a child of these ancestors must carry, without co-signers.
func (a *Ancestry) Proof(design Design, version Version) Proof {
	proof := Proof{Design: design}
	if a.hashed+len(a.pending) == 0 {
		proof.MerkleRoot.isText = design == Merkle
		return proof
	}
	if design == LinkedList || version == V2JCS {
		proof.PrevHash = CommitTo(a.last)
	}
	if design == Merkle {
		proof.MerkleRoot = CommitTo(a.merkleRoot())
	}
	return proof
}

// merkleRoot returns the root of the protocol's Merkle tree, which pairs neighbours
// level by level and moves an unpaired node up unchanged. That is the same as
// combining the roots of the complete subtrees from right to left, so only those
// roots need to be kept.
func (a *Ancestry) merkleRoot() Hash {
	if len(a.pending) > 0 {
		for _, id := range a.pending {
			a.fold(id)
		}
		a.pending = a.pending[:0]
	}
	root := a.peaks[len(a.peaks)-1]
	for i := len(a.peaks) - 2; i >= 0; i-- {
		root = hashPair(a.peaks[i], root)
	}
	return root
}

// fold adds the next leaf to the peaks.
func (a *Ancestry) fold(node Hash) {
	a.hashed++
	for range bits.TrailingZeros(uint(a.hashed)) {
		last := len(a.peaks) - 1
		node = hashPair(a.peaks[last], node)
		a.peaks = a.peaks[:last]
	}
	a.peaks = append(a.peaks, node)
}

// hashPair hashes the hex text of two nodes, as the protocol specifies.
func hashPair(left, right Hash) Hash {
	var text [128]byte
	hex.Encode(text[:64], left[:])
	hex.Encode(text[64:], right[:])
	return Sum(text[:])
}
