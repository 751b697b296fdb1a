package auth

import (
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
)

// Roles is the set of roles that may do something.
type Roles []api.Role

// The sets of roles in use. An admin may do everything, and so is in each of them.
var (
	Admins     = Roles{api.RoleAdmin}
	Consumers  = Roles{api.RoleConsumer, api.RoleAdmin}
	Responders = Roles{api.RoleResponder, api.RoleAdmin}
	Registrars = Roles{api.RoleRegistrar, api.RoleAdmin}
	KeyReaders = Roles{api.RoleResponder, api.RoleRegistrar, api.RoleAdmin}
	// EvidenceReaders leaves out registrars, who see no receipt or verdict.
	EvidenceReaders = Roles{api.RoleConsumer, api.RoleResponder, api.RoleAdmin}
	EveryRole       = Roles{api.RoleConsumer, api.RoleResponder, api.RoleRegistrar, api.RoleAdmin}
)

// CheckRole returns an errkind.Invalid error unless the role exists.
func CheckRole(role api.Role) error {
	if !slices.Contains(EveryRole, role) {
		return errkind.Invalid.Errorf("role must be one of %q", EveryRole)
	}
	return nil
}

// Allows reports whether the caller has one of the roles. A nil caller has none.
func (r Roles) Allows(caller *Principal) bool {
	return caller != nil && slices.Contains(r, caller.Role)
}

// Authorize returns nil if the caller has one of the roles. Otherwise it returns
// an errkind.Forbidden error, or ErrUnauthenticated if the caller is nil.
func (r Roles) Authorize(caller *Principal) error {
	if caller == nil {
		return ErrUnauthenticated
	}
	if !r.Allows(caller) {
		return errkind.Forbidden.Errorf("this caller has the role %s, but the route needs one of %q", caller.Role, r)
	}
	return nil
}
