package verify

import (
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/verify/sigcheck"
	"github.com/verifierd/verifierd/receipt"
)

// MaxFailedTrials is how many times in one request a third-party co-signature may be
// checked under a key that did not make it. An honest chain needs one failed trial for
// each of a co-signer's other keys, and about one more whenever that co-signer changes
// keys.
const MaxFailedTrials = 4096

// ErrTooManyTrials refuses a request that needs more than MaxFailedTrials. Its kind is
// errkind.TooLarge.
var ErrTooManyTrials = errkind.TooLarge.Errorf("finding the keys of this bundle's third-party co-signers takes more than %d failed signature checks: have each co-signer sign with fewer keys, or retire the keys that it no longer uses", MaxFailedTrials)

// canCoSignAsThirdParty reports whether a key may co-sign for its deployer as a
// whole. It must be unrevoked, and not limited to one system or tenant.
func canCoSignAsThirdParty(key *api.Key) bool {
	return !isRevoked(key) && key.SystemID == nil && key.TenantID == nil
}

// findThirdPartyKey returns the key with which a third-party co-signer signed the
// manifest, or nil. A receipt names only the co-signer's deployer, so each of that
// deployer's keys must be tried. The keys that matched most recently are tried first,
// so that a long chain does not repeat the whole search at every edge.
func (c *chain) findThirdPartyKey(name string, r *receipt.Receipt, manifest []byte, signature *receipt.Signature) *api.Key {
	if c.registry.Deployer(name).Suspended {
		return nil
	}
	keys := c.keysInTrialOrder(name)
	for i, key := range keys {
		isAllowed := canCoSignAsThirdParty(key) && inWindow(key, r.CreatedAt)
		// A review goes on after a failure. Unless it also found the keys that are no longer
		// allowed, one revocation would make it try every other key at every edge.
		if !isAllowed && c.Purpose != review {
			continue
		}
		if c.checkTrials() != nil {
			return nil
		}
		var valid [1]bool
		c.Signatures.Verify([]sigcheck.Claim{{Key: (*[32]byte)(&key.PublicKey), Message: manifest, Signature: (*[64]byte)(signature)}}, valid[:])
		if !valid[0] {
			c.failedTrials++
			continue
		}
		copy(keys[1:], keys[:i])
		keys[0] = key
		if isAllowed {
			return key
		}
		return nil
	}
	return nil
}

// keysInTrialOrder returns a deployer's keys, in a slice that the caller may reorder
// for the rest of this judgement.
func (j *judgement) keysInTrialOrder(name string) []*api.Key {
	if j.thirdPartyKeys == nil {
		j.thirdPartyKeys = map[string][]*api.Key{}
	}
	keys, ok := j.thirdPartyKeys[name]
	if !ok {
		keys = slices.Clone(j.registry.KeysOf(name))
		j.thirdPartyKeys[name] = keys
	}
	return keys
}

// checkTrials returns ErrTooManyTrials once the limit has been passed. The limit never
// applies when a verdict is recomputed. That verdict may predate the limit, and the
// count depends on the order of a registry's keys, which the verdict does not record.
func (j *judgement) checkTrials() error {
	if j.failedTrials > MaxFailedTrials && j.Rules == 0 {
		return ErrTooManyTrials
	}
	return nil
}
