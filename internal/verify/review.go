package verify

import (
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// review is Deposit for any stretch of a stored chain, whatever its designs.
const review = Deposit + 1

// Finding is what a review makes of one receipt.
type Finding struct {
	// Reason is that of its first failing check, or empty if it holds.
	Reason api.Reason
	Detail string
	// Intact means that it would hold had no key been revoked and no deployer suspended.
	Intact bool
	// Linked means the same of checks 1 to 9 alone, which tie it to its parent.
	Linked bool
}

// MaySign reports whether a key's window and scope cover the receipt.
func MaySign(key *api.Key, r *receipt.Receipt) bool {
	return inWindow(key, r.CreatedAt) && inScope(key, r)
}

// Review judges each receipt of the main chain on its own, expiry aside, where
// Judge stops at the first failure. The receipts must be well formed. The chain
// may start below its root; what needs the missing ancestors is then not checked.
func (v *Verifier) Review(bundle *receipt.Bundle, registry Registry, now time.Time) []Finding {
	request := &Request{Purpose: review, Bundle: bundle, Now: now}
	faults, inBranch := v.faultsOf(request, registry)
	findings := make([]Finding, len(faults))
	var pardonedFaults []*fault
	for position, f := range faults {
		if f == nil {
			findings[position] = Finding{Intact: true, Linked: true}
			continue
		}
		if pardonedFaults == nil {
			pardonedFaults, _ = v.faultsOf(request, pardoned{registry})
		}
		remaining := pardonedFaults[position]
		intact := remaining == nil
		linked := intact || remaining.reason == api.LineageInvalid || remaining.reason == api.NonceDuplicate
		if intact && inBranch != nil && (f.reason == api.LineageInvalid || f.reason == api.LifecycleInvalid) {
			f = faultf(inBranch.reason, "a branch that the receipt rests on no longer holds: %s", inBranch.detail)
		}
		findings[position] = Finding{Reason: f.reason, Detail: f.detail, Intact: intact, Linked: linked}
	}
	return findings
}

// faultsOf returns a fault or nil for each position of the main chain, and the
// first fault in an auxiliary chain. Of those, only what holds becomes known.
func (v *Verifier) faultsOf(request *Request, registry Registry) (faults []*fault, inBranch *fault) {
	j := &judgement{Verifier: v, Request: request, registry: registry, known: newKnownReceipts()}
	for index, receipts := range request.Bundle.Chains() {
		c := j.newChain(index, receipts)
		for position, r := range receipts {
			j.known.add(r, c.ordinal+position)
		}
		if faults = c.firstFaults(); c.isMain {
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
		if inBranch == nil {
			inBranch = broken
		}
	}
	return faults, inBranch
}

// noKey stands in for a key that is not pinned. It is no point of the curve, so nothing verifies under it.
var noKey = &api.Key{PublicKey: api.PublicKey{2}}

// firstFaults also runs the checks on a receipt that has failed, since they carry state to the next.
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

// pardoned is a registry in which nothing is revoked or suspended.
type pardoned struct{ Registry }

func pardon(key *api.Key) *api.Key {
	if key == nil || !isRevoked(key) {
		return key
	}
	active := *key
	active.Status = api.StatusActive
	return &active
}

func (p pardoned) Key(id receipt.KeyID) *api.Key { return pardon(p.Registry.Key(id)) }

func (p pardoned) KeysOf(deployer string) (keys []*api.Key) {
	for _, key := range p.Registry.KeysOf(deployer) {
		keys = append(keys, pardon(key))
	}
	return keys
}

func (p pardoned) Deployer(name string) api.Deployer {
	policy := p.Registry.Deployer(name)
	policy.Suspended = false
	return policy
}
