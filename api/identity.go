package api

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
)

// The actions of the events about issuers, bindings and sessions.
const (
	IssuerRegisteredAction Action = "issuer_registered"
	IssuerDeletedAction    Action = "issuer_deleted"
	BindingCreatedAction   Action = "binding_created"
	BindingDeletedAction   Action = "binding_deleted"
	// SessionsEndedAction records that an admin signed a person out everywhere. Its subject is
	// the person's name.
	SessionsEndedAction Action = "sessions_ended"
)

// PersonPrefix begins the name of everyone who signs in through single sign-on. It keeps a
// provider from naming someone after a consumer or an admin.
const PersonPrefix = "sso:"

// IssuerSettings say which JWTs are an issuer's, and where its public keys are. If both JWKS and
// JWKSURL are empty, the keys are found through OpenID Connect discovery.
type IssuerSettings struct {
	// URL must equal a JWT's iss claim.
	URL string `json:"url"`
	// JWKS is the JWK set itself, for an issuer that the verifier cannot reach.
	JWKS jsontext.Value `json:"jwks,omitzero"`
	// JWKSURL is the address of the JWK set.
	JWKSURL string `json:"jwks_url,omitzero"`
	// CACertificates holds the PEM certificates to trust for fetching, in place of the system's.
	CACertificates string `json:"ca_certificates,omitzero"`
}

// Issuer is a signer of JWTs that an admin has registered. Its JWTs grant nothing without a [Binding].
type Issuer struct {
	ID uuid.UUID `json:"id"`
	IssuerSettings
	CreatedAt time.Time `json:"created_at"`
}

// RegisterIssuer is the body of POST /admin/issuers.
type RegisterIssuer struct {
	IssuerSettings
	// Replace lets the issuer take the place of the one that has its URL, and keep the bindings.
	Replace bool `json:"replace,omitzero"`
}

// Workload identifies the bearers of some JWTs, by the exact values of three claims.
type Workload struct {
	Issuer   string `json:"issuer"`
	Audience string `json:"audience"`
	Subject  string `json:"subject"`
}

// CreateBinding is the body of POST /admin/bindings.
type CreateBinding struct {
	Workload
	Name string `json:"name"`
	Role Role   `json:"role"`
}

// Binding makes a workload the caller with a name and a role. Bindings and tokens with the same
// name are the same caller, and share their replay state and policies.
type Binding struct {
	ID uuid.UUID `json:"id"`
	Workload
	Name      string    `json:"name"`
	Role      Role      `json:"role"`
	CreatedAt time.Time `json:"created_at"`
}

// EndSessions is the body of POST /admin/sessions/end.
type EndSessions struct {
	// Name is the person's name as events show it, with [PersonPrefix].
	Name   string `json:"name"`
	Reason string `json:"reason,omitzero"`
}
