package sidecar

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/server/requestbody"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/receipt"
)

const (
	// maxLocalBytes limits a local request's body. It equals a verifier's limit.
	maxLocalBytes = 16 << 20
	// maxPartnerBytes limits a partner's request body. It fits the largest draft with
	// indentation, and no more, because the body is read before its grant is checked.
	maxPartnerBytes = 4 * receipt.MaxPayloadBytes

	// memoryWait limits each of a request's waits for memory.
	memoryWait = 10 * time.Second
	// bundleCopies is how many copies of a bundle's text exist while an answer is written.
	bundleCopies = 4
)

// Partners have limits of their own, so that a stranger cannot starve the deployer's agents.
var (
	localLimits   = admission.Limits{Requests: 1024, BodyBytes: 64 << 20, WorkBytes: 128 << 20, Wait: memoryWait, ReadTimeout: progressTimeout}
	partnerLimits = admission.Limits{Requests: 256, BodyBytes: 8 << 20, WorkBytes: 16 << 20, Wait: memoryWait, ReadTimeout: progressTimeout}
	// answerLimits bound the bundles in answers. Their size is known only once a request is
	// parsed, and asking again for working memory that it already holds could deadlock.
	answerLimits = admission.Limits{Requests: 2 * localLimits.Requests, WorkBytes: 64 << 20, Wait: memoryWait}
)

// A call is one admitted request.
type call struct {
	context.Context
	// caller is nil on the partner listener.
	caller *caller
	// answerMemory is nil until the call reserves memory for a bundle.
	answerMemory *admission.Ticket
}

// An operation is what a route does with a decoded request.
type operation[Request, Answer any] func(*call, *Request) (Answer, error)

// forAgents returns a handler for the local listener, which needs a token.
func forAgents[Request, Answer any](s *Sidecar, serve operation[Request, Answer]) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		holder, err := s.tokens.Current().authenticate(r)
		if err != nil {
			w.Header().Set("WWW-Authenticate", "Bearer")
			s.fail(w, r, err)
			return
		}
		c := &call{Context: r.Context(), caller: holder}
		if err := serve.run(c, w, r, s.localGate, holder.name, maxLocalBytes); err != nil {
			s.fail(w, r, err)
		}
	}
}

// forPartners returns a handler for the partner listener. Partners have no names before
// their grants are read, so they share its limits by address.
func forPartners[Request, Answer any](s *Sidecar, serve operation[Request, Answer]) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		if err := serve.run(&call{Context: r.Context()}, w, r, s.partnerGate, host, maxPartnerBytes); err != nil {
			s.fail(w, r, err)
		}
	}
}

// run admits a request, decodes a body of at most limit bytes as strictly as verifierd
// does, and writes the operation's answer. If it returns an error, it has written nothing.
func (serve operation[Request, Answer]) run(c *call, w http.ResponseWriter, r *http.Request, gate *admission.Gate, account string, limit int64) error {
	ticket, err := gate.Enter(c, account, admission.Submit)
	if err != nil {
		return err
	}
	defer ticket.Leave()
	defer c.releaseAnswerMemory()
	body, err := requestbody.Open(w, r, requestbody.Limits{What: "a request", Bytes: limit, Timeout: gate.ReadTimeout})
	if err != nil {
		return err
	}
	request := new(Request)
	err = body.Use(ticket, func(text []byte) error {
		if err := ticket.HoldWork(submission.Cost(text)); err != nil {
			return err
		}
		return strictjson.Unmarshal(text, request)
	})
	if err != nil {
		return err
	}
	answer, err := serve(c, request)
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, "application/json", answer)
	return nil
}

// reserveBundle reserves the memory to answer with a bundle that is made of these chains,
// of which any may be nil. A small request can name large chains by their ids. Call it at
// most once, and before signing, so that a request that is shed has signed nothing.
func (s *Sidecar) reserveBundle(c *call, chains ...*attest.Chain) error {
	var size int64
	// Chains may share most of their receipts, and a request may name one many times.
	counted := map[*attest.Chain]bool{}
	for _, chain := range chains {
		if chain.Leaf() == nil || counted[chain] || bundleCopies*size >= answerLimits.WorkBytes {
			continue
		}
		counted[chain] = true
		for r := range chain.Bundle().Receipts() {
			size += int64(len(r.JSON()))
		}
	}
	ticket, err := s.answerGate.Enter(c, c.caller.name, admission.Submit)
	if err != nil {
		return err
	}
	c.answerMemory = ticket
	return ticket.HoldWork(bundleCopies * size)
}

func (c *call) releaseAnswerMemory() {
	if c.answerMemory != nil {
		c.answerMemory.Leave()
	}
}

// cached returns the caller's chain that ends in a receipt, or a 404 problem. The member
// is the one that gave the id, and whole is the one that takes a bundle in its place.
func (s *Sidecar) cached(c *call, id receipt.Hash, member, whole string) (*attest.Chain, error) {
	chain := s.cache.get(c.caller, id)
	if chain == nil {
		s.metrics.cacheLookups.WithLabelValues("miss").Inc()
		return nil, api.Problemf(http.StatusNotFound, "%s %s is not in this sidecar's cache for this token: send the whole bundle in %s", member, id, whole)
	}
	s.metrics.cacheLookups.WithLabelValues("hit").Inc()
	return chain, nil
}

// sentOrCached returns the chain that a request gave whole or by its id, or nil if it gave
// neither. The member is the name of the whole form.
func (s *Sidecar) sentOrCached(c *call, member string, sent *attest.Chain, id *receipt.Hash) (*attest.Chain, error) {
	switch {
	case id == nil:
		return sent, nil
	case sent != nil:
		return nil, fmt.Errorf("give %s or %[1]s_receipt_id, not both", member)
	}
	return s.cached(c, *id, member+"_receipt_id", member)
}
