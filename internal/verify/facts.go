package verify

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Registry gives the checks the pinned keys, the deployer settings and the policies.
// Its answers must not change during one call into this package.
type Registry interface {
	// Key returns the key with this id, or nil if it was never pinned.
	Key(id receipt.KeyID) *api.Key
	// KeysOf returns a deployer's keys, whatever their status.
	KeysOf(deployer string) []*api.Key
	// Deployer returns a deployer's settings, or the defaults if it has none.
	Deployer(name string) api.Deployer
	// PoliciesFor returns the policies that apply to a consumer, in order of name.
	PoliciesFor(consumer string) []Policy
}

// Facts are a copy of keys, deployer settings and policies: either an export of the
// whole registry, or the part of it that one verdict depended on.
type Facts struct {
	Keys      []*api.Key     `json:"keys"`
	Deployers []api.Deployer `json:"deployers"`
	Policies  []Policy       `json:"-"`
}

// FactsFor returns everything that judging the request can read from the registry, in
// a fixed order. Two registries that give equal facts give equal results.
func FactsFor(request *Request, registry Registry) Facts {
	bundle := request.Bundle
	keys := make([]*api.Key, 0, 8)
	names := make([]string, 0, 8)
	seen := map[receipt.KeyID]bool{}
	var thirdParties []string
	for _, chain := range bundle.Chains() {
		for position, r := range chain {
			if r.Err() != nil {
				continue
			}
			if !seen[r.KeyID] {
				seen[r.KeyID] = true
				if key := registry.Key(r.KeyID); key != nil {
					keys = append(keys, key)
					names = append(names, key.Deployer)
				}
			}
			if coSigners := r.ChainProof.CoSigners; position > 0 && len(coSigners) <= receipt.MaxCoSigners {
				for _, name := range coSigners {
					if name != r.Deployer && name != chain[position-1].Deployer {
						thirdParties = append(thirdParties, name)
					}
				}
			}
		}
	}
	for _, name := range distinct(thirdParties) {
		for _, key := range registry.KeysOf(name) {
			if canCoSignAsThirdParty(key) {
				keys = append(keys, key)
				names = append(names, name)
			}
		}
	}
	slices.SortFunc(keys, func(a, b *api.Key) int { return bytes.Compare(a.KeyID[:], b.KeyID[:]) })
	facts := Facts{Keys: slices.CompactFunc(keys, func(a, b *api.Key) bool { return a.KeyID == b.KeyID })}
	facts.Policies = request.policiesIn(registry)
	facts.Deployers = make([]api.Deployer, 0, len(names))
	for _, name := range distinct(names) {
		facts.Deployers = append(facts.Deployers, registry.Deployer(name))
	}
	return facts
}

// distinct sorts items in place, and returns them without repeats.
func distinct[T cmp.Ordered](items []T) []T {
	slices.Sort(items)
	return slices.Compact(items)
}

// Digest returns a hash of every field that the checks read, in the order in which
// the facts are listed. Stored verdicts contain it, so its encoding must never
// change.
func (f Facts) Digest() receipt.Hash {
	buf := make([]byte, 0, 1024)
	buf = binary.BigEndian.AppendUint32(buf, uint32(len(f.Keys)))
	for _, key := range f.Keys {
		buf = append(append(buf, key.KeyID[:]...), key.PublicKey[:]...)
		buf = appendTexts(buf, key.Deployer, string(key.Status), timeText(key.NotBefore), timeText(key.NotAfter))
		buf = appendTexts(buf, scopeText(key.SystemID), scopeText(key.TenantID))
	}
	for _, deployer := range f.Deployers {
		buf = append(appendTexts(buf, deployer.Name), bit(deployer.RequireConsent), bit(deployer.MayRoot), bit(deployer.Suspended))
	}
	for _, policy := range f.Policies {
		// No deployer's name has this length, so a policy cannot be read as a deployer.
		digest := policy.Digest()
		buf = append(binary.BigEndian.AppendUint32(buf, math.MaxUint32), digest[:]...)
	}
	return receipt.Sum(buf)
}

// appendTexts appends each text after its length, so that no two lists have the same
// encoding.
func appendTexts(buf []byte, texts ...string) []byte {
	for _, text := range texts {
		buf = append(binary.BigEndian.AppendUint32(buf, uint32(len(text))), text...)
	}
	return buf
}

func timeText(t *time.Time) string {
	if t == nil {
		return ""
	}
	return formatTime(t.UTC())
}

// scopeText encodes a key's scope so that no scope differs from an empty one.
func scopeText(name *string) string {
	if name == nil {
		return ""
	}
	return "=" + *name
}

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// Registry returns a registry that holds just these facts.
func (f Facts) Registry() Registry {
	index := factsIndex{
		keys:      map[receipt.KeyID]*api.Key{},
		keysOf:    map[string][]*api.Key{},
		deployers: map[string]api.Deployer{},
		policies:  SortedPolicies(f.Policies),
	}
	for _, key := range f.Keys {
		index.keys[key.KeyID] = key
		index.keysOf[key.Deployer] = append(index.keysOf[key.Deployer], key)
	}
	for _, deployer := range f.Deployers {
		index.deployers[deployer.Name] = deployer
	}
	return index
}

type factsIndex struct {
	keys      map[receipt.KeyID]*api.Key
	keysOf    map[string][]*api.Key
	deployers map[string]api.Deployer
	policies  []Policy
}

func (f factsIndex) Key(id receipt.KeyID) *api.Key     { return f.keys[id] }
func (f factsIndex) KeysOf(deployer string) []*api.Key { return f.keysOf[deployer] }

func (f factsIndex) PoliciesFor(consumer string) (policies []Policy) {
	for _, policy := range f.policies {
		if policy.Definition().AppliesTo(consumer) {
			policies = append(policies, policy)
		}
	}
	return policies
}

func (f factsIndex) Deployer(name string) api.Deployer {
	if deployer, ok := f.deployers[name]; ok {
		return deployer
	}
	return api.DefaultDeployer(name)
}
