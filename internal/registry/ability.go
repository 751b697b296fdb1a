package registry

import (
	"time"

	"github.com/verifierd/verifierd/api"
)

// Ability returns what a key can do at a time.
func (s *Snapshot) Ability(key *api.Key, now time.Time) api.KeyAbility {
	switch {
	case key.Status == api.StatusRevoked:
		return api.AbilityRevoked
	case key.Status == api.StatusSuspended:
		return api.AbilitySuspended
	case s.Deployer(key.Deployer).Suspended:
		return api.AbilityDeployerSuspended
	case hasEnded(key, now):
		return api.AbilityRetired
	case key.NotBefore != nil && now.Before(*key.NotBefore):
		return api.AbilityNotYet
	}
	return api.AbilitySigns
}

// hasEnded reports whether a key's window has no time left in it.
func hasEnded(key *api.Key, now time.Time) bool {
	return key.NotAfter != nil && (!now.Before(*key.NotAfter) || key.NotBefore != nil && !key.NotBefore.Before(*key.NotAfter))
}
