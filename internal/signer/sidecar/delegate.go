package sidecar

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/receipt"
)

var errNoParent = errors.New("parent is missing: send the bundle whose leaf delegates, or its parent_receipt_id")

// delegationRequest is the body of POST /delegations.
type delegationRequest struct {
	outputForms
	Parent          *attest.Chain   `json:"parent"`
	ParentReceiptID *receipt.Hash   `json:"parent_receipt_id"`
	Deployer        string          `json:"deployer"`
	SystemID        string          `json:"system_id"`
	LifetimeSeconds *int64          `json:"lifetime_seconds"`
	Context         receipt.Context `json:"context"`
	Terms           *receipt.Terms  `json:"terms"`
}

type delegationAnswer struct {
	Delegation *attest.Delegation `json:"delegation"`
}

// delegate serves POST /delegations, which is the parent's half of a delegation.
func (s *Sidecar) delegate(c *call, request *delegationRequest) (delegationAnswer, error) {
	lifetime, err := lifetimeOf(request.LifetimeSeconds)
	if err != nil {
		return delegationAnswer{}, err
	}
	taskHash, err := request.hash()
	if err != nil {
		return delegationAnswer{}, err
	}
	parent, err := s.delegatingParent(c, request.Parent, request.ParentReceiptID)
	if err != nil {
		return delegationAnswer{}, err
	}
	if tenant := request.Context.TenantID; tenant != "" {
		if err := c.caller.mayActFor(tenant); err != nil {
			return delegationAnswer{}, err
		}
	}
	if err := s.reserveBundle(c, parent); err != nil {
		return delegationAnswer{}, err
	}
	delegation, err := s.signer.Delegate(c, attest.Task{
		Parent:     parent,
		Deployer:   request.Deployer,
		System:     request.SystemID,
		OutputHash: taskHash,
		Lifetime:   lifetime,
		Terms:      request.Terms,
		Context:    request.Context,
	})
	if err != nil {
		return delegationAnswer{}, err
	}
	s.cache.put(c.caller, parent)
	s.log.Info("delegated", "parent_id", parent.Leaf().ID, "deployer", request.Deployer, "system_id", request.SystemID, "caller", c.caller.name)
	return delegationAnswer{delegation}, nil
}

// delegatingParent returns the parent of a delegation or a grant. Consent is given in the
// parent's name, so the token must allow the parent's system and tenant.
func (s *Sidecar) delegatingParent(c *call, sent *attest.Chain, id *receipt.Hash) (*attest.Chain, error) {
	parent, err := s.sentOrCached(c, "parent", sent, id)
	if err != nil {
		return nil, err
	}
	if parent == nil {
		return nil, errNoParent
	}
	return parent, c.caller.mayActAs(&parent.Leaf().Payload)
}

// seal serves a POST /sign that has a delegation, which is the child's half.
func (s *Sidecar) seal(c *call, request *signRequest) (signAnswer, error) {
	for field, value := range reflect.ValueOf(request.statementMembers).Fields() {
		if !value.IsZero() {
			return signAnswer{}, fmt.Errorf("%s cannot go with delegation, because the parent has written the whole receipt", field.Tag.Get("json"))
		}
	}
	taskHash, err := request.hash()
	if err != nil {
		return signAnswer{}, err
	}
	if request.wantsBundle() {
		if err := s.reserveBundle(c, request.Delegation.Parent()); err != nil {
			return signAnswer{}, err
		}
	}
	input, err := s.signer.Seal(c, request.Delegation, attest.ReceivedTask{
		System:     request.SystemID,
		OutputHash: taskHash,
		Context:    request.Context,
		Approve:    c.caller.mayActAs,
	})
	if err != nil {
		return signAnswer{}, err
	}
	return s.signed(c, request, input), nil
}
