package registry

import (
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
)

// CheckPin returns the error that Pin would return because of the request itself, or because its
// key is pinned in another way. It changes nothing.
func (r *Registry) CheckPin(snapshot *Snapshot, request *api.PinKey) error {
	wanted, err := r.newKey(request)
	if err != nil {
		return err
	}
	if pinned := snapshot.Key(wanted.KeyID); pinned != nil {
		return conflict(pinned, wanted)
	}
	return nil
}

// OtherAdminTokens returns the admin tokens that work now, apart from the one with this id.
func (s *Snapshot) OtherAdminTokens(id uuid.UUID, now time.Time) (others []*api.Token) {
	for _, other := range s.tokenIDs {
		if token := s.Token(other, now); other != id && token != nil && token.Role == api.RoleAdmin {
			others = append(others, token)
		}
	}
	return others
}
