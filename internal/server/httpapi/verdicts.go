package httpapi

import (
	"net/http"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/server/access"
)

func (a *API) verdictRoutes() []route {
	return []route{
		{method: "GET", path: "/verdicts/{id}", operation: access.ReadEvidence, handle: a.getVerdict},
	}
}

func (a *API) getVerdict(c *call) error {
	var id uuid.UUID
	if err := c.pathID("id", &id); err != nil {
		return err
	}
	row, err := ledger.Get(c.Context(), a.Reads, a.Registry, c.Caller, id)
	if err != nil {
		return err
	}
	decoded, err := row.Decode()
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, decoded.Stored(), nil)
}
