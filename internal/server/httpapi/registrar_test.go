package httpapi_test

import (
	"net/http"
	"regexp"
	"slices"
	"testing"

	"github.com/go-chi/chi/v5"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

// Walking the router makes this fail for any new route that lets a registrar in.
func TestARegistrarReachesOnlyTheRoutesForKeys(t *testing.T) {
	s := newSite(t)
	registrar := s.Admin.Enrol("deploy", api.RoleRegistrar)
	parameter := regexp.MustCompile(`\{.*?\}`)
	var reached []string
	must.Do(chi.Walk(s.API.Handler(), func(method, route string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		path := parameter.ReplaceAllString(route, "x")
		if method != "HEAD" && s.bearer("").Do(method, path, nil).Status == 401 && registrar.Do(method, path, nil).Status != 403 {
			reached = append(reached, method+" "+route)
		}
		return nil
	}))
	slices.Sort(reached)
	want := []string{
		"GET /admin/deployers", "GET /admin/deployers/{name}", "GET /admin/key-sets", "GET /admin/keys", "GET /admin/keys/{key_id}",
		"POST /admin/key-sets/{name}/sync", "POST /admin/keys", "POST /admin/keys/apply", "POST /admin/keys/{key_id}/approve",
		"POST /admin/keys/{key_id}/retire", "POST /admin/keys/{key_id}/revoke",
	}
	if !slices.Equal(reached, want) {
		t.Errorf("a registrar reaches %q", reached)
	}
}

func TestARegistrarChangesKeysButNoSettings(t *testing.T) {
	s := newSite(t)
	registrar := s.Admin.Enrol("deploy", api.RoleRegistrar)
	key := s.NewKey("core")
	keys := []Object{pinning(key)}
	for _, dryRun := range []bool{true, false} {
		loosened := Object{"keys": keys, "deployers": []Object{{"name": "core", "require_consent": false}}, "dry_run": dryRun}
		wantProblem(t, registrar.Do("POST", "/admin/keys/apply", loosened), 403, "only keys")
	}
	s.Admin.Do("GET", keyPath(key), nil).Want(404)
	registrar.Do("POST", "/admin/keys/apply", Object{"keys": keys, "deployers": []Object{{"name": "acme"}}}).Want(200)
	registrar.Do("POST", keyPath(key)+"/retire", Object{}).Want(200)
	registrar.Do("POST", keyPath(key)+"/revoke", Object{"reason": "leaked"}).Want(200)
}
