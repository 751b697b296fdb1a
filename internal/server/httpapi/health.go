package httpapi

import (
	"errors"
	"net/http"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/translog"
)

func (a *API) healthRoutes() []route {
	return []route{
		{method: "GET", path: "/healthz", handle: alive},
		{method: "HEAD", path: "/healthz", handle: alive},
		{method: "GET", path: "/readyz", handle: a.ready},
		{method: "HEAD", path: "/readyz", handle: a.ready},
		{method: "GET", path: "/openapi.yaml", handle: describe},
	}
}

type health struct {
	Status string `json:"status"`
	Log    string `json:"log,omitzero"`
}

func alive(c *call) error { return c.reply(http.StatusOK, health{Status: "ok"}, nil) }

func (a *API) ready(c *call) error {
	if err := a.refresh(c); err != nil {
		a.Log.Warn("not ready", "error", err)
		return api.Problemf(http.StatusServiceUnavailable, "the registry cannot be read from the database")
	}
	if c.snapshot.Stopped != nil {
		return c.snapshot.Stopped
	}
	// Still 200: a balancer that took every replica out would stop the verdicts too.
	if err := a.Translog.LastError(); errors.Is(err, translog.ErrFork) {
		return c.reply(http.StatusOK, health{Status: "degraded", Log: err.Error()}, nil)
	} else if err != nil {
		return c.reply(http.StatusOK, health{Status: "degraded", Log: "the log could not be extended: this replica's own log says why"}, nil)
	}
	return c.reply(http.StatusOK, health{Status: "ok"}, nil)
}

func describe(c *call) error {
	send(c.w, http.StatusOK, "application/yaml", []byte(api.OpenAPI))
	return nil
}
