package registry

import (
	"cmp"
	"context"
	"strings"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
)

// NeedDeployer returns a deployer's settings, or an errkind.NotFound error if there is no such
// deployer.
func (s *Snapshot) NeedDeployer(name string) (api.Deployer, error) {
	if !s.HasDeployer(name) {
		return api.Deployer{}, errkind.NotFound.Errorf("there is no deployer %.300q: a deployer exists once it has a pinned key or settings", name)
	}
	return s.Deployer(name), nil
}

// Patch changes a deployer's settings, and returns the new ones. An unknown name becomes a new
// deployer, so that its settings can hold from its first key on. Patch refuses to suspend, resume
// or unfollow an unknown name, because a mistyped one would otherwise appear to succeed.
func (r *Registry) Patch(ctx context.Context, actor Actor, name string, patch *api.PatchDeployer) (after api.Deployer, err error) {
	if cmp.Or(patch.RequireConsent, patch.MayRoot, patch.Suspended) == nil && patch.KeySetURL == nil {
		return after, errkind.Invalid.Errorf("set at least one of require_consent, may_root and suspended to true or false, or set key_set_url")
	}
	if patch.KeySetURL != nil {
		if err := checkKeySetURL(*patch.KeySetURL); err != nil {
			return after, err
		}
	}
	if err := checkName("a deployer's name", &name); err != nil {
		return after, err
	}
	if err := checkReason(patch.Reason); err != nil {
		return after, err
	}
	err = r.change(ctx, actor, func(c *change) error {
		if _, err := c.NeedDeployer(name); err != nil && (patch.Suspended != nil || patch.KeySetURL != nil && *patch.KeySetURL == "") {
			return err
		}
		before := c.Deployer(name)
		after = api.Deployer{
			Name:           name,
			RequireConsent: *cmp.Or(patch.RequireConsent, &before.RequireConsent),
			MayRoot:        *cmp.Or(patch.MayRoot, &before.MayRoot),
			Suspended:      *cmp.Or(patch.Suspended, &before.Suspended),
			KeySetURL:      *cmp.Or(patch.KeySetURL, &before.KeySetURL),
		}
		c.setDeployer(after, strings.TrimSpace(patch.Reason))
		return nil
	})
	return after, err
}

// setDeployer records settings unless the deployer already has them, and reports whether it did.
func (c *change) setDeployer(settings api.Deployer, reason string) bool {
	if c.HasDeployer(settings.Name) && c.Deployer(settings.Name) == settings {
		return false
	}
	c.add(api.Event{Action: api.DeployerChangedAction, Subject: settings.Name, Deployer: &settings, Reason: reason})
	return true
}
