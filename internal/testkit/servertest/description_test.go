package servertest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func routesOf(router chi.Routes) (routes []string) {
	_ = chi.Walk(router, func(method, path string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		if isDescribable(path) {
			routes = append(routes, method+" "+path)
		}
		return nil
	})
	return routes
}

func TestTheRouterAndTheDescriptionListTheSameRoutes(t *testing.T) {
	d, err := loadDescription()
	if err != nil {
		t.Fatal(err)
	}
	server := Start(t)
	served, described := routesOf(server.API.Handler()), routesOf(d.router)
	for _, route := range described { // The description says once that every GET route answers HEAD.
		if path, isGet := strings.CutPrefix(route, "GET "); isGet {
			described = append(described, "HEAD "+path)
		}
	}
	for _, route := range slices.Concat(served, described) {
		if isServed, isDescribed := slices.Contains(served, route), slices.Contains(described, route); isServed != isDescribed {
			t.Errorf("%s: served is %t, but described in api/openapi.yaml is %t", route, isServed, isDescribed)
		}
	}
	if got := server.Admin.Do("GET", "/openapi.yaml", nil).Want(http.StatusOK).Body; string(got) != api.OpenAPI {
		t.Error("the server does not give the description as it is")
	}
	if got, want := fmt.Sprint(d.Components.Schemas["Reason"].Value.Enum[:len(api.Reasons())]), fmt.Sprint(api.Reasons()); got != want {
		t.Errorf("the description has the reasons %s, want %s", got, want)
	}
}

func TestAnExchangeThatDepartsFromTheDescriptionIsCaught(t *testing.T) {
	const (
		page   = `{"items":[],"next_cursor":null}`
		report = `{"valid":true,"reason":null,"position":null,"detail":"","chain":[]}`
	)
	for _, c := range []struct {
		method, path, sent string
		status             int
		body, want         string
	}{
		{"GET", "/admin/keys?limit=5", "", 200, page, "<nil>"},
		{"GET", "/nowhere", "", 200, page, "the route is not described"},
		{"GET", "/admin/keys", "", 502, page, "status is not supported"},
		{"GET", "/admin/keys", "", 200, `{"items":[]}`, "next_cursor"},
		{"GET", "/admin/keys", "", 400, page, "content type"},
		{"GET", "/admin/keys", "", 503, page, "Retry-After"},
		{"GET", "/admin/keys?limit=0", "", 200, page, "limit"},
		{"GET", "/admin/keys?colour=red", "", 200, page, "colour"},
		{"POST", "/inspect", `{"bundle":{"chain":[{}]}}`, 200, report, "is missing"},
	} {
		reply := &Reply{Status: c.status, Header: http.Header{"Content-Type": {"application/json"}}, Body: []byte(c.body)}
		err := checkExchange(httptest.NewRequest(c.method, c.path, nil), []byte(c.sent), reply)
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s %s answered %d %s: got %v, want %q", c.method, c.path, c.status, c.body, err, c.want)
		}
	}
}
