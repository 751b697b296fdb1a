package verify_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/internal/verify/sigcheck"
	"github.com/verifierd/verifierd/receipt"
)

const trialsPerCell = 1000

// A trial is one honest chain over several deployers, and a place in it to attack.
type trial struct {
	*world
	design  receipt.Design
	version Edit
	chain   []*Receipt
	at      int // never the root
}

func newTrial(w *world, design receipt.Design, seed uint64) *trial {
	random := rand.New(rand.NewPCG(seed, 0))
	t := &trial{world: w, design: design, version: []Edit{All(), V2}[random.IntN(2)]}
	keys, first := []*Key{w.acme, w.bolt, w.core}, random.IntN(3)
	var leaf *Receipt
	for i := range 2 + random.IntN(3) {
		leaf = t.sign(keys[(first+i)%3], leaf, Set("max_children", 1))
	}
	t.chain = leaf.Chain()
	t.at = 1 + random.IntN(len(t.chain)-1)
	return t
}

func (t *trial) sign(key *Key, parent *Receipt, edits ...Edit) *Receipt {
	return t.Sign(key, parent, t.design, t.version, All(edits...))
}

func (t *trial) replacingParent(parent *Receipt) []*Receipt {
	return slices.Concat(parent.Chain(), t.chain[t.at:])
}

// The attacks of the paper. Each must fail for its own cause, and not as a replay.
var attacks = []struct {
	name    string
	reasons []api.Reason
	make    func(*trial) []*Receipt
}{
	{"orphan", []api.Reason{api.DepthMismatch}, func(t *trial) []*Receipt { return t.chain[t.at:] }},
	{"splice", []api.Reason{api.ParentMismatch}, func(t *trial) []*Receipt {
		parent := t.chain[t.at-1]
		return t.replacingParent(t.sign(parent.Key, parent.Parent))
	}},
	{"transplant", []api.Reason{api.CommitmentMismatch, api.CosignatureInvalid}, func(t *trial) []*Receipt {
		parent := t.chain[t.at-1]
		return t.replacingParent(t.sign(parent.Key, parent.Parent, Set("instance_id", parent.Payload["instance_id"])))
	}},
	{"ancestor revision", []api.Reason{api.CommitmentMismatch, api.CosignatureInvalid}, func(t *trial) []*Receipt {
		return t.replacingParent(t.chain[t.at-1].Resigned(Releasing("revised")))
	}},
	{"fan-out", []api.Reason{api.FanoutExceeded}, func(t *trial) []*Receipt {
		return t.sign(t.chain[t.at].Key, t.chain[t.at-1]).Chain()
	}},
}

// stolenChildKey attaches under an honest parent with the child's key alone.
func stolenChildKey(t *trial) *Receipt {
	parent, stolen := t.chain[len(t.chain)-1], t.chain[len(t.chain)-2].Key
	if t.design != dag {
		return t.sign(stolen, parent)
	}
	return t.sign(stolen, parent, CoSignedBy(stolen, stolen), Set("chain_proof.co_signers", []string{parent.Key.Deployer, stolen.Deployer}))
}

func TestAttackMatrix(t *testing.T) {
	for _, design := range Designs {
		t.Run(string(design), func(t *testing.T) {
			t.Parallel()
			verifier := &verify.Verifier{Limits: verify.DefaultLimits, Signatures: sigcheck.New(16 << 20), Memo: new(verify.Memo)}
			w := newWorld(7)
			strict := w.Registry()
			w.waive("acme", "bolt", "core")
			waived := w.Registry()
			for seed := range uint64(trialsPerCell) {
				trial, state := newTrial(w, design, seed), verify.NewState(0)
				if result := decide(verifier, parse(RequestFor(trial.chain...), verify.Act), waived, state); !result.Valid {
					t.Fatalf("trial %d: the honest chain got %+v", seed, result)
				}
				for _, attack := range attacks {
					request := parse(RequestFor(attack.make(trial)...), verify.Act)
					request.Consumer = "another"
					if result := decide(verifier, request, waived, state); result.Valid || !slices.Contains(attack.reasons, result.Reason) {
						t.Fatalf("trial %d: %s got %+v, want one of %s", seed, attack.name, result, attack.reasons)
					}
				}
				theft := parse(stolenChildKey(trial).Request(), verify.Act)
				if result := decide(verifier, theft, strict, state); result.Valid {
					t.Fatalf("trial %d: a stolen child key was accepted without a waiver", seed)
				}
				if result := decide(verifier, theft, waived, state); result.Valid != (design != dag) {
					t.Fatalf("trial %d: with consent waived, a stolen child key got %+v", seed, result)
				}
			}
		})
	}
}
