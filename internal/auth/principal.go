// Package auth says who is calling, and what their role allows. Its subpackage authn
// checks credentials.
package auth

import (
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
)

// ErrUnauthenticated is the error for a credential that is missing, unknown, deleted or expired.
var ErrUnauthenticated = errkind.Unauthenticated.Errorf(
	"send a valid token as Authorization: Bearer <token>; this one is missing, unknown, deleted or expired")

// A Principal is an authenticated caller. Replay state and retained content
// belong to its name, so all credentials with one name are one caller.
type Principal struct {
	Name string
	Role api.Role
	// TokenID names the token that the caller authenticated with. The principal
	// keeps its authority only while that token is valid.
	TokenID uuid.UUID
}

// HolderOf returns the principal that a token stands for, or nil if the token is nil.
func HolderOf(token *api.Token) *Principal {
	if token == nil {
		return nil
	}
	return &Principal{Name: token.Name, Role: token.Role, TokenID: token.ID}
}
