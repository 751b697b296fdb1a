package sidecar

import (
	"context"
	"errors"

	"github.com/verifierd/verifierd/attest"
)

// GrantRequest asks for a grant under the leaf of a bundle.
type GrantRequest struct {
	Parent          *attest.Chain `json:"parent"`
	Deployer        string        `json:"deployer"`
	SystemID        string        `json:"system_id,omitzero"`
	LifetimeSeconds *int64        `json:"lifetime_seconds,omitzero"`
	Uses            *int          `json:"uses,omitzero"`
}

func (s *Sidecar) grant(_ context.Context, request *GrantRequest) (grant attest.Grant, err error) {
	if request.Parent == nil {
		return grant, errors.New("parent is missing: send the bundle whose leaf delegates")
	}
	terms := attest.Terms{Parent: request.Parent.Leaf(), Deployer: request.Deployer, System: request.SystemID}
	if terms.Lifetime, err = lifetime(request.LifetimeSeconds); err != nil {
		return grant, err
	}
	if request.Uses != nil {
		if terms.Uses = *request.Uses; terms.Uses < 1 {
			return grant, errors.New("uses must be 1 or more")
		}
	}
	if grant, err = s.grants.Issue(terms); err == nil {
		s.log.Info("granted", "parent_id", terms.Parent.ID, "deployer", terms.Deployer, "uses", grant.Uses, "expires_at", grant.ExpiresAt)
	}
	return grant, err
}

func (s *Sidecar) cosign(_ context.Context, request *attest.CoSignRequest) (attest.Consent, error) {
	if request.Draft == nil {
		return attest.Consent{}, errors.New("draft is missing: send the child's payload")
	}
	consent, err := s.grants.Redeem(*request)
	if err == nil {
		s.log.Info("co-signed", "deployer", request.Draft.Deployer, "system_id", request.Draft.SystemID, "instance_id", request.Draft.InstanceID)
	}
	return consent, err
}
