package registry

import (
	"cmp"
	"context"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
)

// NeedDeployer returns a deployer's settings, or an errkind.NotFound error if there is no such
// deployer.
func (s *Snapshot) NeedDeployer(name string) (api.Deployer, error) {
	if !s.HasDeployer(name) {
		return api.Deployer{}, errkind.NotFound.Errorf("there is no deployer %.300q: a deployer exists once a key is pinned for it", name)
	}
	return s.Deployer(name), nil
}

// Patch changes a deployer's settings, and returns the new ones. It refuses an unknown name,
// because a suspension of a mistyped name would otherwise appear to succeed.
func (r *Registry) Patch(ctx context.Context, actor Actor, name string, patch *api.PatchDeployer) (after api.Deployer, err error) {
	if cmp.Or(patch.RequireConsent, patch.MayRoot, patch.Suspended) == nil {
		return after, errkind.Invalid.Errorf("set at least one of require_consent, may_root and suspended to true or false")
	}
	if err := checkReason(patch.Reason); err != nil {
		return after, err
	}
	err = r.change(ctx, actor, func(c *change) error {
		before, err := c.NeedDeployer(name)
		if err != nil {
			return err
		}
		after = api.Deployer{
			Name:           name,
			RequireConsent: *cmp.Or(patch.RequireConsent, &before.RequireConsent),
			MayRoot:        *cmp.Or(patch.MayRoot, &before.MayRoot),
			Suspended:      *cmp.Or(patch.Suspended, &before.Suspended),
		}
		if after != before {
			c.add(api.Event{Action: api.DeployerChangedAction, Subject: name, Deployer: &after, Reason: patch.Reason})
		}
		return nil
	})
	return after, err
}
