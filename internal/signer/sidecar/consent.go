package sidecar

import (
	"errors"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/receipt"
)

// GrantRequest is the body of POST /grants. It asks for a grant to delegate from the
// leaf of Parent.
type GrantRequest struct {
	Parent          *attest.Chain `json:"parent"`
	ParentReceiptID *receipt.Hash `json:"parent_receipt_id,omitzero"`
	Deployer        string        `json:"deployer"`
	SystemID        string        `json:"system_id,omitzero"`
	LifetimeSeconds *int64        `json:"lifetime_seconds,omitzero"`
	Uses            *int          `json:"uses,omitzero"`
}

// grant serves POST /grants.
func (s *Sidecar) grant(c *call, request *GrantRequest) (attest.Grant, error) {
	parent, err := s.delegatingParent(c, request.Parent, request.ParentReceiptID)
	if err != nil {
		return attest.Grant{}, err
	}
	terms, err := request.terms(parent.Leaf())
	if err != nil {
		return attest.Grant{}, err
	}
	grant, err := s.grants.Issue(terms)
	if err != nil {
		return attest.Grant{}, err
	}
	s.log.Info("granted", "parent_id", terms.Parent.ID, "deployer", terms.Deployer, "uses", grant.Uses, "expires_at", grant.ExpiresAt, "caller", c.caller.name)
	return grant, nil
}

func (r *GrantRequest) terms(parent *receipt.Receipt) (attest.Terms, error) {
	lifetime, err := lifetimeOf(r.LifetimeSeconds)
	if err != nil {
		return attest.Terms{}, err
	}
	terms := attest.Terms{Parent: parent, Deployer: r.Deployer, System: r.SystemID, Lifetime: lifetime}
	if r.Uses != nil {
		if *r.Uses < 1 {
			return attest.Terms{}, errors.New("uses must be 1 or more")
		}
		terms.Uses = *r.Uses
	}
	return terms, nil
}

// cosign serves POST /cosign, where a partner redeems a grant.
func (s *Sidecar) cosign(_ *call, request *attest.CoSignRequest) (attest.Consent, error) {
	if request.Draft == nil {
		return attest.Consent{}, errors.New("draft is missing: send the child's payload")
	}
	consent, err := s.grants.Redeem(*request)
	if err != nil {
		return attest.Consent{}, err
	}
	s.log.Info("co-signed", "deployer", request.Draft.Deployer, "system_id", request.Draft.SystemID, "instance_id", request.Draft.InstanceID)
	return consent, nil
}
