package httpapi

import (
	"math"
	"net/http"

	"github.com/verifierd/verifierd/internal/audit/evidence"
	"github.com/verifierd/verifierd/internal/translog"
)

const plainText = "text/plain; charset=utf-8"

func (a *API) logRoutes() []route {
	return []route{
		{method: "GET", path: "/log/key", handle: a.getLogKey},
		{method: "GET", path: "/log/checkpoint", handle: bounded(a.getCheckpoint)},
		{method: "GET", path: "/log/consistency", roles: anyRole, handle: bounded(a.getConsistency), query: []string{"from", "to"}},
		{method: "GET", path: "/verdicts/{id}/evidence", roles: anyRole, handle: bounded(a.getEvidence)},
	}
}

func (a *API) getLogKey(c *call) error {
	send(c.w, http.StatusOK, plainText, []byte(a.Translog.Key.String()))
	return nil
}

func (a *API) getCheckpoint(c *call) error {
	checkpoint, _, err := a.Translog.Key.Newest(c.Context(), a.Reads)
	if err == nil {
		c.w.Header().Set("Cache-Control", "no-store")
		send(c.w, http.StatusOK, plainText, []byte(checkpoint))
	}
	return err
}

func (a *API) getConsistency(c *call) error {
	var sizes [2]int
	for i, name := range [...]string{"from", "to"} {
		var err error
		if sizes[i], err = c.integer(name, -1, 0, math.MaxInt); err != nil {
			return err
		} else if sizes[i] < 0 {
			return badRequest("the query parameter %s is missing: it is a tree's size", name)
		}
	}
	proof, err := a.Translog.ProveConsistency(c.Context(), a.Reads, int64(sizes[0]), int64(sizes[1]))
	return c.reply(http.StatusOK, proof, err)
}

func (a *API) getEvidence(c *call) error {
	row, err := a.storedVerdict(c)
	if err != nil {
		return err
	}
	inclusion, err := a.Translog.ProveVerdict(c.Context(), a.Reads, row.ID)
	if err != nil {
		return err
	}
	file, err := evidence.Assemble(a.Translog.Key, row, inclusion, c.snapshot)
	if err != nil {
		return translog.Damaged(err)
	}
	return c.reply(http.StatusOK, file, nil)
}
