package sidecar

import (
	"fmt"
	"slices"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/receipt"
)

// sign serves POST /sign.
func (s *Sidecar) sign(c *call, request *signRequest) (signAnswer, error) {
	if request.Delegation != nil {
		return s.seal(c, request)
	}
	statement, err := request.statement()
	if err != nil {
		return signAnswer{}, err
	}
	var argumentsSalt attest.Salt
	if request.Event != nil {
		statement.Event, argumentsSalt, err = request.Event.concealed()
		if err != nil {
			return signAnswer{}, err
		}
	}
	if err := s.addChains(c, request, &statement); err != nil {
		return signAnswer{}, err
	}
	parent := parentOf(&statement)
	statement.Approve = func(payload *receipt.Payload) error { return c.caller.mayExtend(parent, payload) }
	if request.wantsBundle() {
		if err := s.reserveBundle(c, chainsOf(&statement)...); err != nil {
			return signAnswer{}, err
		}
	}
	if request.Grant != "" {
		statement.CoSigners, err = s.partners.Consent(statement.Parent, request.Grant)
		if err != nil {
			return signAnswer{}, err
		}
	}
	chain, err := s.signer.Sign(c, statement)
	if err != nil {
		return signAnswer{}, err
	}
	if request.Parent != nil { // Further children can then name it by its id.
		s.cache.put(c.caller, request.Parent)
	}
	answer := s.signed(c, request, chain)
	answer.ArgumentsSalt = argumentsSalt
	return answer, nil
}

// signed caches and logs a chain that has just been signed, and returns the answer for it.
func (s *Sidecar) signed(c *call, request *signRequest, chain *attest.Chain) signAnswer {
	s.cache.put(c.caller, chain)
	leaf := chain.Leaf()
	s.log.Info("signed", "receipt_id", leaf.ID, "system_id", leaf.SystemID, "caller", c.caller.name)
	answer := signAnswer{Receipt: leaf, ReceiptID: leaf.ID, OutputSalt: chain.OutputSalt()}
	if request.wantsBundle() {
		answer.Bundle = chain
	}
	if leaf.Event != nil {
		answer.CallID = leaf.Event.CallID
	}
	return answer
}

// addChains gives a statement the chains that it builds on, from the request or the cache.
func (s *Sidecar) addChains(c *call, request *signRequest, statement *attest.Statement) (err error) {
	statement.Parent, err = s.sentOrCached(c, "parent", request.Parent, request.ParentReceiptID)
	if err != nil {
		return err
	}
	if segment := request.Segment; segment != nil {
		after, err := s.sentOrCached(c, "segment.after", segment.After, segment.AfterReceiptID)
		if err != nil {
			return err
		}
		statement.Segment = &attest.Segment{SessionID: segment.SessionID, After: after, Final: segment.Final}
	}
	if len(request.Joins)+len(request.JoinReceiptIDs)+len(request.Answers) > receipt.MaxReceipts {
		return receipt.ErrTooManyReceipts
	}
	statement.Joins = request.Joins
	for _, id := range request.JoinReceiptIDs {
		joined, err := s.cached(c, id, "the joined receipt", "joins")
		if err != nil {
			return err
		}
		statement.Joins = append(statement.Joins, joined)
	}
	for i, answer := range request.Answers {
		if answer.Delegation == nil || answer.Bundle == nil {
			return fmt.Errorf("answers.%d needs both the delegation and the bundle that answers it", i)
		}
		statement.Answers = append(statement.Answers, attest.Answer{Delegation: answer.Delegation, Chain: answer.Bundle})
	}
	return nil
}

// parentOf returns the chain that a statement extends, or nil for a root. A later segment
// need not name it, and then has the parent of the segment before.
func parentOf(statement *attest.Statement) *attest.Chain {
	if statement.Parent == nil && statement.Segment != nil {
		return statement.Segment.After.Parent()
	}
	return statement.Parent
}

// chainsOf lists the chains that a statement builds on. Some may be nil.
func chainsOf(statement *attest.Statement) []*attest.Chain {
	chains := append(slices.Clone(statement.Joins), statement.Parent)
	if statement.Segment != nil {
		chains = append(chains, statement.Segment.After)
	}
	for _, answer := range statement.Answers {
		chains = append(chains, answer.Chain)
	}
	return chains
}
