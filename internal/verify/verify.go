// Package verify is the predicate: it decides whether a chain is accepted.
//
// It is pure. It reads no clock and does no I/O, so the server, the offline
// command and the auditor all get the same result from the same inputs.
// Judge runs checks 1 to 12; Spend.Decide runs check 13 on state that the
// caller has read.
package verify

import (
	"fmt"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/verify/lineage"
	"github.com/verifierd/verifierd/internal/verify/sigcheck"
	"github.com/verifierd/verifierd/receipt"
)

// checks is the predicate in its order. Each covers a whole chain, root first,
// before the next begins, and may rely on those before it.
var checks = []check{
	(*chain).checkForm,
	(*chain).checkKey,
	(*chain).checkRevocation,
	(*chain).checkSignature,
	(*chain).checkValidity,
	(*chain).checkOutput,
	(*chain).checkAncestry,
	(*chain).checkCoSigners,
	(*chain).checkLifecycle,
	(*chain).checkLineage,
	(*chain).checkExpectation,
	(*chain).checkNonce,
}

// A check judges the receipt at one position, and returns nil if it holds.
type check func(c *chain, position int) *fault

type fault struct {
	reason api.Reason
	detail string
}

func faultf(reason api.Reason, format string, args ...any) *fault {
	return &fault{reason, fmt.Sprintf(format, args...)}
}

// Limits are the predicate's settings.
type Limits struct {
	// Leeway is how far a signer's clock may run ahead.
	Leeway time.Duration
	// MaxLifetime bounds a receipt's life, and so how long replay state is kept.
	MaxLifetime time.Duration
}

// DefaultLimits are the protocol's.
var DefaultLimits = Limits{Leeway: lineage.DefaultLeeway, MaxLifetime: 30 * 24 * time.Hour}

// Purpose says which rules are left out. The zero value leaves out none.
type Purpose int

const (
	// Act is for a consumer that is about to act.
	Act Purpose = iota
	// Offline leaves out the audience, since there is no token to name a consumer.
	Offline
	// Inspect also leaves out the rules that a leaf be a whole answer: those on events and on pieces of a stream.
	Inspect
	// Deposit also leaves out expiry, and lets the main chain start below its root.
	Deposit
)

// Request is all that the predicate reads, besides the registry.
type Request struct {
	Purpose  Purpose
	Bundle   *receipt.Bundle
	Outputs  []Output
	Expect   *api.Expect
	Consumer string
	Now      time.Time
	// Floor, if set, is the time up to which replay state has been pruned.
	Floor time.Time
	// Rules is the version to judge by. The zero value means CurrentRules.
	Rules Rules
}

// Verifier runs the predicate. Signatures and Memo only make it faster, and may be nil.
type Verifier struct {
	Limits     Limits
	Signatures *sigcheck.Checker
	Memo       *Memo
}

// Judge runs checks 1 to 12.
func (v *Verifier) Judge(request *Request, registry Registry) Result {
	shared := &judgement{Verifier: v, Request: request, registry: registry}
	var c *chain
	for index, receipts := range request.Bundle.Chains() {
		if len(receipts) == 0 {
			return shared.reject(faultf(api.MalformedReceipt, "the chain is empty"), index, 0)
		}
		c = shared.newChain(index, receipts)
		for _, check := range checks {
			for position := range receipts {
				if fault := check(c, position); fault != nil {
					return shared.reject(fault, index, position)
				}
			}
		}
	}
	return Result{Valid: true, Consents: c.consents, Witnesses: shared.witnesses, OutputChecked: shared.outputChecked}
}

// A judgement is one run of the predicate.
type judgement struct {
	*Verifier
	*Request
	registry  Registry
	seen      int // receipts in the chains begun so far
	known     *knownReceipts
	witnesses []Witness

	outputChecked   bool
	lastWitnessKeys map[string]*api.Key
}

func (j *judgement) reject(f *fault, index, position int) Result {
	result := f.at(index, position)
	result.Witnesses = j.witnesses
	result.OutputChecked = j.outputChecked
	return result
}

// A chain holds what the checks have learnt about one chain.
type chain struct {
	*judgement
	receipts receipt.Chain
	isMain   bool
	ordinal  int // of the first receipt, among all of the bundle's

	keys       []*api.Key
	consents   []api.Consent
	signatures []bool // for the positions verified so far
	edges      []bool // likewise, for the parent's and child's co-signatures
	firstDepth int    // above 0 only for a deposit that starts below its root
	ancestry   receipt.Ancestry
	traces     map[traceKey]*lineage.Turn
	nonces     map[receipt.Nonce]int
}

func (j *judgement) newChain(index int, receipts receipt.Chain) *chain {
	c := &chain{
		judgement: j, receipts: receipts, isMain: index == receipt.MainChain, ordinal: j.seen,
		keys: make([]*api.Key, len(receipts)), consents: make([]api.Consent, len(receipts)),
	}
	j.seen += len(receipts)
	return c
}

// parent returns nil at the root, and where the parent was not presented.
func (c *chain) parent(position int) *receipt.Receipt {
	if position == 0 {
		return nil
	}
	return c.receipts[position-1]
}

func (c *chain) isPartial() bool { return c.firstDepth > 0 }

// checkForm is check 1.
func (c *chain) checkForm(position int) *fault {
	if err := c.receipts[position].Err(); err != nil {
		return faultf(api.MalformedReceipt, "%v", err)
	}
	return nil
}

func stamp(t time.Time) string { return t.Format(time.RFC3339Nano) }
