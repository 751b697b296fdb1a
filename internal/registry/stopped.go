package registry

import "github.com/verifierd/verifierd/api"

// A database that has lost commits may have lost the deletion of the very token
// that asks for a change, and whatever that token granted would survive the
// restore. So while verdicts are stopped, a token can only take access away.

// onlyRestricts reports whether none of the change's events gives anyone access.
func (c *change) onlyRestricts() bool {
	for _, record := range c.records {
		switch record.Action {
		case api.KeyRevokedAction, api.KeyBarredAction, api.KeyRetiredAction, api.KeySuspendedAction, api.KeyMarkedAction,
			api.TokenDeletedAction, api.WebhookDeletedAction, api.ContentErasedAction,
			api.IssuerDeletedAction, api.BindingDeletedAction, api.SessionsEndedAction:
		case api.DeployerChangedAction:
			after := *record.Deployer
			if strictest(c.Deployer(after.Name), after) != after {
				return false
			}
		case api.PolicySetAction:
			if isEnforced(c.policy(record.Subject)) { // The new version may be the looser one.
				return false
			}
		default:
			return false
		}
	}
	return true
}

// strictest returns the stricter of each of a deployer's settings. Of two different key sets, it
// follows neither.
func strictest(a, b api.Deployer) api.Deployer {
	if a.KeySetURL != b.KeySetURL {
		a.KeySetURL = ""
	}
	return api.Deployer{
		Name:           a.Name,
		RequireConsent: a.RequireConsent || b.RequireConsent,
		MayRoot:        a.MayRoot && b.MayRoot,
		Suspended:      a.Suspended || b.Suspended,
		KeySetURL:      a.KeySetURL,
	}
}
