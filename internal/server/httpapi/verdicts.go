package httpapi

import (
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/internal/investigate/recall"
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
	row, err := a.Investigator.Verdict(c.Context(), c.Caller, id)
	if err != nil {
		return err
	}
	decoded, err := row.Decode()
	if err != nil {
		return err
	}
	stored := decoded.Stored()
	stored.Recalled = recall.Of(decoded, c.Snapshot)
	return c.stream(stored, nil)
}
