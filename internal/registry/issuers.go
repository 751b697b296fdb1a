package registry

import (
	"context"
	"strings"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth/jwkset"
	"github.com/verifierd/verifierd/internal/errkind"
)

const (
	// MaxIssuers bounds the connections and the waiting requests that unreachable issuers can cause.
	MaxIssuers = 64
	// maxIssuerPartBytes limits a JWK set or a list of certificates, which every replica holds for good.
	maxIssuerPartBytes = 64 << 10
	maxClaimBytes      = 1024
)

// RegisterIssuer adds an issuer. It returns an errkind.Conflict error if one has that URL already,
// unless the request replaces it. JWTs must then verify under the new settings, and keep their bindings.
func (r *Registry) RegisterIssuer(ctx context.Context, actor Actor, request *api.RegisterIssuer) (issuer api.Issuer, err error) {
	if err := checkIssuer(&request.IssuerSettings); err != nil {
		return issuer, err
	}
	err = r.change(ctx, actor, func(c *change) error {
		existing := c.IssuersWithURL(request.URL)
		switch {
		case len(existing) > 0 && !request.Replace:
			return errkind.Conflict.Errorf("the issuer %s is registered already: set replace to give it new settings and keep its bindings", request.URL)
		case len(existing) == 0 && c.countIssuers() >= MaxIssuers:
			return errkind.Conflict.Errorf("a verifier can have %d issuers: delete one first", MaxIssuers)
		}
		for _, old := range existing {
			c.add(api.Event{Action: api.IssuerDeletedAction, Subject: old.URL, Issuer: old, Reason: "replaced"})
		}
		issuer = api.Issuer{ID: uuid.New(), IssuerSettings: request.IssuerSettings, CreatedAt: c.now}
		c.add(api.Event{Action: api.IssuerRegisteredAction, Subject: issuer.URL, Issuer: &issuer})
		return nil
	})
	return issuer, err
}

func checkIssuer(settings *api.IssuerSettings) error {
	if err := checkClaim("url", settings.URL); err != nil {
		return err
	}
	if len(settings.JWKS) > maxIssuerPartBytes || len(settings.CACertificates) > maxIssuerPartBytes {
		return errkind.Invalid.Errorf("jwks and ca_certificates may each be at most %d KiB", maxIssuerPartBytes>>10)
	}
	if settings.JWKS != nil {
		if settings.JWKSURL != "" || settings.CACertificates != "" {
			return errkind.Invalid.Errorf("nothing is fetched for an issuer that has jwks, so leave out jwks_url and ca_certificates")
		}
		if _, err := jwkset.Parse(settings.JWKS); err != nil {
			return errkind.Invalid.Errorf("jwks %v", err)
		}
		return nil
	}
	if settings.CACertificates != "" {
		clean, err := jwkset.ParseCA([]byte(settings.CACertificates))
		if err != nil {
			return errkind.Invalid.Errorf("ca_certificates %v", err)
		}
		settings.CACertificates = clean
	}
	if settings.JWKSURL != "" {
		return CheckURL("jwks_url", settings.JWKSURL)
	}
	return CheckURL("url", settings.URL)
}

// checkClaim validates a value that a JWT's claim must equal. White space around one is a slip
// that would keep it from ever matching.
func checkClaim(member, value string) error {
	if value == "" || len(value) > maxClaimBytes || strings.TrimSpace(value) != value {
		return errkind.Invalid.Errorf("%s must be 1 to %d bytes long, without white space around it", member, maxClaimBytes)
	}
	return nil
}

// DeleteIssuer deletes an issuer and its bindings, with effect on every replica. An unknown id is
// an errkind.NotFound error.
func (r *Registry) DeleteIssuer(ctx context.Context, actor Actor, id uuid.UUID) error {
	return r.change(ctx, actor, func(c *change) error {
		issuer := c.Issuer(id)
		if issuer == nil {
			return errkind.NotFound.Errorf("there is no issuer %s", id)
		}
		c.add(api.Event{Action: api.IssuerDeletedAction, Subject: issuer.URL, Issuer: issuer})
		if len(c.IssuersWithURL(issuer.URL)) > 1 {
			return nil // A restore left two, and the bindings now belong to the other.
		}
		for _, bindingID := range c.bindingIDs {
			if binding := c.binding(bindingID); binding != nil && binding.Issuer == issuer.URL {
				c.deleteBinding(binding, "its issuer was deleted")
			}
		}
		return nil
	})
}

// Issuer returns the issuer with this id, or nil if it is unknown or deleted. The caller must not change it.
func (s *Snapshot) Issuer(id uuid.UUID) *api.Issuer { return s.issuerByID.get(id, s.Version) }

// IssuersWithURL returns the issuers that have a URL. Only a restore can leave more than one.
func (s *Snapshot) IssuersWithURL(url string) []*api.Issuer {
	return s.issuersByURL.get(url, s.Version)
}

// Issuers lists the issuers that have not been deleted.
func (s *Snapshot) Issuers(paging Paging) (api.Page[api.Issuer], error) {
	return page(s.issuerIDs, paging, s.Issuer)
}

func (s *Snapshot) countIssuers() (count int) {
	for _, id := range s.issuerIDs {
		if s.Issuer(id) != nil {
			count++
		}
	}
	return count
}
