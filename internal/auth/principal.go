// Package auth says who is calling, and what their role allows.
package auth

import (
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
)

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
