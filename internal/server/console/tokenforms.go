package console

import (
	"slices"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry"
)

func createToken(v *visit) (_ outcome, err error) {
	request := &api.CreateToken{Name: v.field("name"), Role: api.Role(v.field("role"))}
	request.ExpiresAt, err = v.optionalTime("expires_at")
	if err != nil {
		return outcome{}, err
	}
	created, err := v.api.Registry.CreateToken(v.r.Context(), registry.By(v.Caller), request)
	if err != nil {
		return outcome{}, err
	}
	result := done("Created the %s token %s for %s.", created.Role, created.ID, name(created.Name))
	result.Secret = created.Secret
	return result, nil
}

func deleteToken(v *visit) (outcome, error) {
	var id uuid.UUID
	if err := v.pathID(&id); err != nil {
		return outcome{}, err
	}
	if warnings := v.deletionWarnings(id); warnings != nil {
		if err := v.confirm(question{Title: "Delete this token?", Warnings: warnings, Button: "Delete it anyway"}); err != nil {
			return outcome{}, err
		}
	}
	if err := v.api.Registry.DeleteToken(v.r.Context(), registry.By(v.Caller), id); err != nil {
		return outcome{}, err
	}
	return done("Deleted the token %s. It and its sessions have stopped working.", id), nil
}

// deletionWarnings says how deleting a token could lock admins out.
func (v *visit) deletionWarnings(id uuid.UUID) (warnings []string) {
	token := v.admitted.Snapshot.Token(id, v.now())
	others := v.admitted.Snapshot.OtherAdminTokens(id, v.now())
	if token == nil || token.Role == api.RoleAdmin && len(others) == 0 {
		return nil // The token has expired, or the registry will refuse.
	}
	if id == v.Caller.TokenID {
		warnings = append(warnings, "You are signed in with this token. You will be signed out, and cannot use it again.")
	}
	isPermanentAdmin := func(t *api.Token) bool { return t.Role == api.RoleAdmin && t.ExpiresAt == nil }
	if isPermanentAdmin(token) && !slices.ContainsFunc(others, isPermanentAdmin) {
		warnings = append(warnings, "This is the last admin token that never expires. Once the others have expired, no token can administer this verifier.")
	}
	return warnings
}
