package verify_test

import (
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/service/submission"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

const (
	list   = receipt.LinkedList
	merkle = receipt.Merkle
	dag    = receipt.SignedDAG
)

var (
	now   = time.Date(2027, 1, 2, 9, 0, 0, 0, time.UTC)
	plain = &verify.Verifier{Limits: verify.DefaultLimits}
)

// A world is three deployers with a key each.
type world struct {
	*Issuer
	acme, bolt, core *Key
}

func newWorld(seed uint64) *world {
	issuer := New(seed, now)
	return &world{issuer, issuer.NewKey("acme"), issuer.NewKey("bolt"), issuer.NewKey("core")}
}

func (w *world) root(edits ...Edit) *Receipt { return w.Sign(w.acme, nil, list, edits...) }

// under extends a chain within one deployer, by one receipt for each edit.
func (w *world) under(parent *Receipt, edits ...Edit) *Receipt {
	for _, edit := range edits {
		parent = w.Sign(w.acme, parent, list, edit)
	}
	return parent
}

// across returns a chain from acme over bolt to core. The edits are for the leaf.
func (w *world) across(design receipt.Design, edits ...Edit) *Receipt {
	return w.Sign(w.core, w.Sign(w.bolt, w.Sign(w.acme, nil, design), design), design, edits...)
}

func (w *world) waive(names ...string) {
	for _, name := range names {
		w.Deployers = append(w.Deployers, api.Deployer{Name: name, MayRoot: true})
	}
}

// parse reads a request from its wire form, for the consumer billing.
func parse(request any, purpose verify.Purpose) *verify.Request {
	sub, err := submission.Parse(JSON(request), purpose)
	if err != nil {
		panic(err)
	}
	return &verify.Request{Purpose: purpose, Bundle: sub.Bundle, Outputs: sub.Outputs, Expect: sub.Expect, Consumer: "billing", Now: now}
}

// decide runs all 13 checks.
func decide(v *verify.Verifier, request *verify.Request, registry verify.Registry, state *verify.State) verify.Result {
	result := v.Judge(request, registry)
	if result.Valid {
		if outcome := v.Spend(request, uuid.New(), "").Decide(state); outcome.Kind != verify.Accepted {
			return outcome.Rejection
		}
	}
	return result
}
