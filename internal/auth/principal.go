// Package auth says who is calling, and what their role allows. Its subpackage authn
// checks credentials.
package auth

import (
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
)

// ErrUnauthenticated is the error for a credential that is missing, unknown, deleted or expired.
var ErrUnauthenticated = errkind.Unauthenticated.Errorf(
	"send a valid token as Authorization: Bearer <token>; this one is missing, unknown, deleted or expired")

// A Principal is an authenticated caller. Replay state and retained content
// belong to its name, so all credentials with one name are one caller.
//
// One of TokenID, JWT and SignOn is set, and says what the caller's authority rests on.
// The registry's Snapshot.Authorizes reports whether that still holds.
type Principal struct {
	Name string
	Role api.Role

	TokenID uuid.UUID
	JWT     *JWT
	SignOn  *SignOn
}

// JWT describes the JWT that a workload authenticated with.
type JWT struct {
	// IssuerID names the issuer whose keys it verified under, and BindingID the binding that it matched.
	IssuerID, BindingID uuid.UUID
	ExpiresAt           time.Time
}

// SignOn describes the console session of a person who used single sign-on.
type SignOn struct {
	// Epoch is what the registry's SessionEpoch was for the person when they signed in.
	Epoch     uuid.UUID
	ExpiresAt time.Time
}

// HolderOf returns the principal that a token stands for, or nil if the token is nil.
func HolderOf(token *api.Token) *Principal {
	if token == nil {
		return nil
	}
	return &Principal{Name: token.Name, Role: token.Role, TokenID: token.ID}
}
