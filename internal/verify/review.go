package verify

import (
	"slices"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// review is the purpose of [Verifier.Review]. It is like Deposit, but allows any
// part of a stored chain, whatever designs its receipts use.
const review = Deposit + 1

// Finding is the result of reviewing one receipt.
type Finding struct {
	// Reason comes from the first check that the receipt fails, and is empty if it
	// passes them all.
	Reason api.Reason
	Detail string
	// Intact means that the receipt would pass if no key were revoked and no deployer
	// were suspended.
	Intact bool
	// Linked is like Intact, but covers only the checks that tie a receipt to its
	// parent: those up to and including the lifecycle check.
	Linked bool
	// Refusal is set in every finding of a review that was abandoned because it cost too
	// much. Such a finding says nothing about its receipt, so answer with this error.
	Refusal error
}

// MaySign reports whether the key was valid when the receipt was created, and covers
// its system and tenant. It does not consider revocation.
func MaySign(key *api.Key, r *receipt.Receipt) bool {
	return inWindow(key, r.CreatedAt) && inScope(key, r)
}

// Review returns a finding for each receipt of the main chain. Unlike Judge, it
// continues after a failure, and it ignores expiry. The receipts must be well
// formed. The chain may start below its root, and the rules that need the missing
// ancestors are then skipped.
func (v *Verifier) Review(bundle *receipt.Bundle, registry Registry, now time.Time) []Finding {
	request := &Request{Purpose: review, Bundle: bundle, Now: now}
	faults, auxiliaryFault, err := v.faultsOf(request, registry)
	var faultsWithoutRevocations []*fault
	if err == nil && slices.ContainsFunc(faults, func(f *fault) bool { return f != nil }) {
		faultsWithoutRevocations, _, err = v.faultsOf(request, withoutRevocations{registry})
	}
	if err != nil {
		return slices.Repeat([]Finding{{Reason: api.CosignatureInvalid, Detail: err.Error(), Refusal: err}}, len(bundle.Chain))
	}
	findings := make([]Finding, len(faults))
	for position, f := range faults {
		if f == nil {
			findings[position] = Finding{Intact: true, Linked: true}
			continue
		}
		remaining := faultsWithoutRevocations[position]
		intact := remaining == nil
		linked := intact || remaining.reason.Check() == api.CheckLineage || remaining.reason == api.NonceDuplicate
		if intact && auxiliaryFault != nil && (f.reason == api.LineageInvalid || f.reason == api.LifecycleInvalid) {
			f = faultf(auxiliaryFault.reason, "a branch that the receipt rests on no longer holds: %s", auxiliaryFault.detail)
		}
		findings[position] = Finding{Reason: f.reason, Detail: f.detail, Intact: intact, Linked: linked}
	}
	return findings
}

// faultsOf returns a fault or nil for each position of the main chain, and the first
// fault in any auxiliary chain. Later receipts may refer only to the part of an
// auxiliary chain that comes before its first fault.
func (v *Verifier) faultsOf(request *Request, registry Registry) (faults []*fault, auxiliaryFault *fault, refusal error) {
	j := v.newJudgement(request, registry)
	j.known = newKnownReceipts()
	for index, receipts := range request.Bundle.Chains() {
		c := j.newChain(index, receipts)
		for position, r := range receipts {
			j.known.add(r, c.ordinal+position)
		}
		faults = c.firstFaults()
		if c.isMain {
			break
		}
		var broken *fault
		for position, r := range receipts {
			if broken == nil {
				broken = faults[position]
			}
			if broken != nil {
				j.known.forget(r, c.ordinal+position)
			}
		}
		if auxiliaryFault == nil {
			auxiliaryFault = broken
		}
	}
	return faults, auxiliaryFault, j.refusal()
}

// noKey stands in for a key that is not pinned, so that later checks can run. It is
// not a point on the curve, so no signature is valid under it.
var noKey = &api.Key{PublicKey: api.PublicKey{2}}

// firstFaults returns the first fault of each receipt. It keeps running the checks
// on a receipt that has failed, because they build up state for the next receipt.
func (c *chain) firstFaults() []*fault {
	faults := make([]*fault, len(c.receipts))
	for position := range c.keys {
		c.keys[position] = noKey
	}
	for _, check := range checks {
		for position := range faults {
			if f := check(c, position); faults[position] == nil {
				faults[position] = f
			}
		}
	}
	return faults
}

// withoutRevocations is a view of a registry in which no key is revoked and no
// deployer is suspended.
type withoutRevocations struct{ Registry }

func unrevoked(key *api.Key) *api.Key {
	if key == nil || !isRevoked(key) {
		return key
	}
	active := *key
	active.Status = api.StatusActive
	return &active
}

func (p withoutRevocations) Key(id receipt.KeyID) *api.Key { return unrevoked(p.Registry.Key(id)) }

func (p withoutRevocations) KeysOf(deployer string) (keys []*api.Key) {
	for _, key := range p.Registry.KeysOf(deployer) {
		keys = append(keys, unrevoked(key))
	}
	return keys
}

func (p withoutRevocations) Deployer(name string) api.Deployer {
	settings := p.Registry.Deployer(name)
	settings.Suspended = false
	return settings
}
