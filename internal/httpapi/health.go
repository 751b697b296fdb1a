package httpapi

import (
	"net/http"

	"github.com/verifierd/verifierd/api"
)

func (a *API) healthRoutes() []route {
	return []route{
		{method: "GET", path: "/healthz", handle: alive},
		{method: "GET", path: "/readyz", handle: a.ready},
		{method: "GET", path: "/openapi.yaml", handle: describe},
	}
}

type health struct {
	Status string `json:"status"`
}

func alive(c *call) error { return c.reply(http.StatusOK, health{Status: "ok"}, nil) }

func (a *API) ready(c *call) error {
	if err := a.refresh(c); err != nil {
		a.Log.Warn("not ready", "error", err)
		return api.Problemf(http.StatusServiceUnavailable, "the registry cannot be read from the database")
	}
	return c.reply(http.StatusOK, health{Status: "ok"}, nil)
}

func describe(c *call) error {
	send(c.w, http.StatusOK, "application/yaml", []byte(api.OpenAPI))
	return nil
}
