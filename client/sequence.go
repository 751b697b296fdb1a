package client

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Sequence verifies chains that differ only in their leaves, such as the segments of a stream.
// It sends the ancestors once, and from then on names the verdict that accepted them. The service
// still checks the whole chain each time. A Sequence is not safe for concurrent use.
type Sequence struct {
	client *Client
	known  *knownChain
}

// NewSequence returns a Sequence that knows no ancestors yet.
func (c *Client) NewSequence() *Sequence { return &Sequence{client: c} }

// Verify is [Client.Verify], and takes and returns the same: a request with its whole bundle, and
// a verdict with its whole chain.
func (s *Sequence) Verify(ctx context.Context, request api.Request) (*Accept, error) {
	request = withIdempotencyKey(request)
	if short, ok := s.known.shorten(request); ok {
		accept, err := s.client.verify(ctx, short, request.Bundle, s.known)
		if !isUnknownAncestors(err) {
			return accept, err
		}
		s.known.isLost = true
	}
	accept, err := s.client.Verify(ctx, request)
	if err == nil && request.Ancestors == nil {
		s.known = remember(request.Bundle, accept)
	}
	return accept, err
}

// A knownChain is a bundle that the service has accepted, and that requests can therefore name.
type knownChain struct {
	verdictID uuid.UUID
	bundle    receipt.Bundle
	links     []api.Link
	isLost    bool // whether the service has since said that it does not know the verdict
}

// remember returns the chain of an accept, or nil for a repeated accept, which may have been given
// on another bundle with the same leaf.
func remember(bundle *receipt.Bundle, accept *Accept) *knownChain {
	if accept.Repeated || len(accept.Chain) != len(bundle.Chain) {
		return nil
	}
	known := &knownChain{verdictID: accept.ID, bundle: receipt.Bundle{Chain: slices.Clone(bundle.Chain)}, links: slices.Clone(accept.Chain)}
	for _, chain := range bundle.AuxiliaryChains {
		known.bundle.AuxiliaryChains = append(known.bundle.AuxiliaryChains, slices.Clone(chain))
	}
	return known
}

// shorten returns a request that sends only the leaf. It returns false unless every other receipt
// is known. k may be nil.
func (k *knownChain) shorten(request api.Request) (api.Request, bool) {
	bundle := request.Bundle
	if k == nil || k.isLost || bundle == nil || request.Ancestors != nil {
		return request, false
	}
	count := len(bundle.Chain) - 1
	if count < 1 || count > len(k.bundle.Chain) || !sameReceipts(bundle.Chain[:count], k.bundle.Chain[:count]) ||
		!slices.EqualFunc(bundle.AuxiliaryChains, k.bundle.AuxiliaryChains, sameReceipts) {
		return request, false
	}
	request.Ancestors = &api.Ancestors{VerdictID: k.verdictID, Count: count}
	request.Bundle = &receipt.Bundle{Chain: bundle.Chain[count:]}
	return request, true
}

func sameReceipts(a, b receipt.Chain) bool {
	return slices.EqualFunc(a, b, func(a, b *receipt.Receipt) bool { return a == b || a != nil && b != nil && a.JSON() == b.JSON() })
}

// restoreLinks puts back the links that the service left out of a verdict. It does nothing if k
// is nil.
func (k *knownChain) restoreLinks(verdict *api.Verdict) error {
	if k == nil || verdict.OmittedLinks == 0 {
		return nil
	}
	if verdict.OmittedLinks < 0 || verdict.OmittedLinks > len(k.links) || len(verdict.Chain) == 0 {
		return errStrayAnswer
	}
	verdict.Chain = slices.Concat(k.links[:verdict.OmittedLinks], verdict.Chain)
	verdict.OmittedLinks = 0
	return nil
}

// isUnknownAncestors reports whether a request that named its ancestors must be sent whole.
func isUnknownAncestors(err error) bool {
	problem, ok := errors.AsType[*api.Problem](err)
	return ok && problem.Status == http.StatusNotFound
}
