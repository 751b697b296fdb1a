package httpapi

import (
	"net/http"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/internal/ledger"
)

func (a *API) verdictRoutes() []route {
	return []route{
		{method: "GET", path: "/verdicts/{id}", roles: anyRole, handle: a.getVerdict},
	}
}

// storedVerdict returns the verdict that the path names, if the caller may see it.
func (a *API) storedVerdict(c *call) (*ledger.Verdict, error) {
	var id uuid.UUID
	if err := c.pathID("id", &id); err != nil {
		return nil, err
	}
	return ledger.Get(c.Context(), a.Reads, a.Registry, c.caller, id)
}

func (a *API) getVerdict(c *call) error {
	row, err := a.storedVerdict(c)
	if err != nil {
		return err
	}
	decoded, err := row.Decode()
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, decoded.Stored(), nil)
}
