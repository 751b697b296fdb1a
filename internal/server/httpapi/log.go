package httpapi

import (
	"context"
	"math"
	"net/http"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/internal/audit/evidence"
	"github.com/verifierd/verifierd/internal/server/access"
	"github.com/verifierd/verifierd/internal/translog"
)

const plainText = "text/plain; charset=utf-8"

func (a *API) logRoutes() []route {
	return []route{
		{method: "GET", path: "/log/key", operation: access.ReadPublic, handle: a.getLogKey},
		{method: "GET", path: "/log/checkpoint", operation: access.ReadPublic, handle: withQueryTimeout(a.getCheckpoint)},
		{method: "GET", path: "/log/consistency", operation: access.ReadEvidence, handle: withQueryTimeout(a.getConsistency), query: []string{"from", "to"}},
		{method: "GET", path: "/verdicts/{id}/evidence", operation: access.ReadEvidence, handle: a.getEvidence},
	}
}

func (a *API) getLogKey(c *call) error {
	send(c.w, http.StatusOK, plainText, []byte(a.Translog.Key.String()))
	return nil
}

func (a *API) getCheckpoint(ctx context.Context, c *call) error {
	checkpoint, _, err := a.Translog.Key.Newest(ctx, a.Reads)
	if err != nil {
		return err
	}
	c.w.Header().Set("Cache-Control", "no-store")
	send(c.w, http.StatusOK, plainText, []byte(checkpoint))
	return nil
}

func (a *API) getConsistency(ctx context.Context, c *call) error {
	from, err := c.treeSize("from")
	if err != nil {
		return err
	}
	to, err := c.treeSize("to")
	if err != nil {
		return err
	}
	proof, err := a.Translog.ProveConsistency(ctx, a.Reads, from, to)
	return c.reply(http.StatusOK, proof, err)
}

// treeSize returns a required query parameter that is a number of leaves in the log.
func (c *call) treeSize(name string) (int64, error) {
	if !c.query.Has(name) {
		return 0, badRequest("the query parameter %s is missing: it is a tree's size", name)
	}
	size, err := c.integer(name, 0, 0, math.MaxInt)
	return int64(size), err
}

func (a *API) getEvidence(c *call) error {
	var id uuid.UUID
	if err := c.pathID("id", &id); err != nil {
		return err
	}
	return a.SendEvidence(c.w, c.Request, id)
}

// SendEvidence sends the evidence file of a verdict that the caller may see. If it
// returns an error, it has sent nothing.
func (a *API) SendEvidence(w http.ResponseWriter, r *access.Request, id uuid.UUID) error {
	row, err := a.Investigator.Verdict(r.Context(), r.Caller, id)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), queryTimeout)
	defer cancel()
	inclusion, err := a.Translog.ProveVerdict(ctx, a.Reads, row.ID)
	if err != nil {
		return err
	}
	file, err := evidence.Assemble(a.Translog.Key, row, inclusion, r.Snapshot)
	if err != nil {
		return translog.Damaged(err)
	}
	streamJSON(w, file)
	return nil
}
