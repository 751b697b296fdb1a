// Package sidecar serves a signer over HTTP, so that agents in any language can
// issue receipts.
//
// It has two handlers, for two listeners. The local one signs receipts and issues
// grants for the deployer's own agents. The partner one only redeems grants, so it
// can be opened to other deployers without exposing the first.
package sidecar

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/receipt"
)

const (
	// MinTokenLength is the length of the shortest token that is allowed, so that a
	// token cannot be guessed.
	MinTokenLength = 32

	// maxLocalBytes limits a local request's body. It equals a verifier's limit.
	maxLocalBytes = 16 << 20
	// maxPartnerBytes limits a partner's request body. It fits the largest draft with
	// indentation, and no more, because the body is read before its grant is checked.
	maxPartnerBytes = 4 * receipt.MaxPayloadBytes
)

// Config holds the settings for [New]. Only Partners may be left out.
type Config struct {
	Signer *attest.Signer
	// Token is the bearer token that callers of the local handler must send.
	Token string
	// Partners are the only servers that the sidecar sends requests to.
	Partners Partners
	Log      *slog.Logger
}

// Partners are the deployers that can be asked for consent, by name.
type Partners map[string]*attest.Partner

// Consent returns the CoSigners for a statement that redeems a grant under parent.
// It returns an error if the parent's deployer is not among the partners.
func (p Partners) Consent(parent *attest.Chain, grant string) ([]attest.CoSigner, error) {
	if parent == nil {
		return nil, errors.New("a grant needs the parent that it was issued for")
	}
	deployer := parent.Leaf().Deployer
	if p[deployer] == nil {
		return nil, fmt.Errorf("no address is configured for the parent's deployer %q: add it with --partner", deployer)
	}
	return []attest.CoSigner{p[deployer].WithGrant(grant)}, nil
}

// Sidecar signs for one deployer. Its only state is the grants that it issued.
type Sidecar struct {
	signer    *attest.Signer
	partners  Partners
	grants    *attest.Grants
	tokenHash receipt.Hash
	log       *slog.Logger
}

// New returns a sidecar that has issued no grants. It returns an error if the token
// is too short, or has characters that cannot be sent in a header.
func New(config Config) (*Sidecar, error) {
	if len(config.Token) < MinTokenLength || strings.ContainsFunc(config.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, fmt.Errorf("the token must be %d or more ASCII characters, without spaces", MinTokenLength)
	}
	return &Sidecar{
		signer:    config.Signer,
		partners:  config.Partners,
		grants:    attest.NewGrants(config.Signer, attest.DefaultGrantCapacity),
		tokenHash: receipt.Sum([]byte(config.Token)),
		log:       config.Log,
	}, nil
}

// LocalHandler serves the deployer's own agents.
func (s *Sidecar) LocalHandler() http.Handler {
	router := s.newRouter()
	router.With(s.requireToken).Post("/sign", handle(s, maxLocalBytes, s.sign))
	router.With(s.requireToken).Post("/grants", handle(s, maxLocalBytes, s.grant))
	return router
}

// PartnerHandler serves other deployers' sidecars, whose credential is a grant.
func (s *Sidecar) PartnerHandler() http.Handler {
	router := s.newRouter()
	router.Post("/cosign", handle(s, maxPartnerBytes, s.cosign))
	return router
}

func (s *Sidecar) newRouter() *chi.Mux {
	router := chi.NewRouter()
	router.Get("/healthz", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, "application/json", map[string]string{"status": "ok"})
	})
	router.NotFound(func(w http.ResponseWriter, r *http.Request) {
		s.fail(w, r, api.Problemf(http.StatusNotFound, "this listener has no such route"))
	})
	router.MethodNotAllowed(func(w http.ResponseWriter, r *http.Request) {
		allowed := http.MethodPost
		if r.URL.Path == "/healthz" {
			allowed = http.MethodGet
		}
		w.Header().Set("Allow", allowed)
		s.fail(w, r, api.Problemf(http.StatusMethodNotAllowed, "this route takes %s", allowed))
	})
	return router
}

func (s *Sidecar) requireToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		hash := receipt.Sum([]byte(token))
		if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(hash[:], s.tokenHash[:]) != 1 {
			w.Header().Set("WWW-Authenticate", "Bearer")
			s.fail(w, r, api.Problemf(http.StatusUnauthorized, "send the sidecar's token as Authorization: Bearer <token>"))
			return
		}
		next.ServeHTTP(w, r)
	})
}
