package httpapi_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestEachRouteAdmitsExactlyItsRoles(t *testing.T) {
	s := newSite(t)
	callers := map[string]*servertest.Caller{"admin": s.Admin, "consumer": s.billing, "responder": s.Admin.Enrol("soc", api.RoleResponder)}
	key := "/admin/keys/0000000000000000"
	for roles, routes := range map[string][]string{
		"admin": {
			"POST /admin/keys", "POST /admin/keys/apply", "POST " + key + "/retire", "POST " + key + "/revoke", "PATCH /admin/deployers/x",
			"POST /admin/tokens", "GET /admin/tokens", "DELETE /admin/tokens/" + uuid.NewString(),
		},
		"admin responder":          {"GET /admin/keys", "GET " + key, "GET /admin/deployers", "GET /admin/deployers/x", "GET /admin/events"},
		"admin consumer":           {"POST /verify", "POST /verify/batch", "POST /receipts"},
		"admin consumer responder": {"POST /inspect", "POST /inspect/batch", "GET /verdicts/" + uuid.NewString()},
	} {
		for _, route := range routes {
			method, path, _ := strings.Cut(route, " ")
			for role, caller := range callers {
				if status := caller.Do(method, path, nil).Status; status == 401 || (status == 403) == strings.Contains(roles, role) {
					t.Errorf("%s as %s: got %d", route, role, status)
				}
			}
			for _, header := range []string{"", "Bearer ", "Bearer unknown", "Basic " + s.Admin.Token, s.Admin.Token} {
				if reply := s.Admin.Do(method, path, nil, "Authorization", header); reply.Status != 401 || reply.Header.Get("WWW-Authenticate") == "" {
					t.Errorf("%s with %q: got %d, %v", route, header, reply.Status, reply.Header)
				}
			}
		}
	}
	for _, path := range []string{"/healthz", "/readyz"} {
		s.Admin.Do("HEAD", path, nil, "Authorization", "").Want(200)
	}
	for _, path := range []string{"/healthz", "/readyz", "/openapi.yaml"} {
		s.Admin.Do("GET", path, nil, "Authorization", "").Want(200)
	}
	if events := string(callers["responder"].Do("GET", "/admin/events", nil).Want(200).Body); strings.Contains(events, "token") {
		t.Errorf("a responder sees tokens: %s", events)
	}
}

func TestAConsumerReadsOnlyItsOwnVerdicts(t *testing.T) {
	s := newSite(t)
	path := "/verdicts/" + wantVerdict(s.billing, s.leaf().Request(), accepted).ID.String()
	s.billing.Do("GET", path, nil).Want(200)
	s.Admin.Enrol("soc", api.RoleResponder).Do("GET", path, nil).Want(200)
	s.Admin.Enrol("payroll", api.RoleConsumer).Do("GET", path, nil).Want(404)
}

func TestANewTokenWithTheSameNameKeepsItsReplayState(t *testing.T) {
	s := newSite(t)
	request := s.leaf().Request()
	wantVerdict(s.billing, request, accepted)
	wantVerdict(s.Admin.Enrol("billing", api.RoleConsumer), request, api.NonceReplayed)
	wantVerdict(s.Admin.Enrol("Billing", api.RoleConsumer), request, accepted)
}

func TestATokenEndsWhenItExpires(t *testing.T) {
	var ahead atomic.Int64
	s := newSite(t, func(c *server.Config) {
		c.Now = func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
	})
	token := servertest.Decode[api.NewToken](s.Admin.Do("POST", "/admin/tokens", Object{"name": "brief", "role": "consumer", "expires_at": s.Time(30 * time.Minute)}), 201)
	brief := &servertest.Caller{T: t, URL: s.URL, Token: token.Secret}
	wantVerdict(brief, s.leaf().Request(), accepted)
	ahead.Store(int64(30 * time.Minute))
	brief.Do("POST", "/verify", s.leaf().Request()).Want(401)
}

func TestTheLastAdminTokenStays(t *testing.T) {
	s := servertest.Start(t)
	first := "/admin/tokens/" + servertest.Decode[api.Page[api.Token]](s.Admin.Do("GET", "/admin/tokens", nil), 200).Items[0].ID.String()
	wantProblem(t, s.Admin.Do("DELETE", first, nil), http.StatusConflict, "last admin")
	second := s.Admin.Enrol("ops", api.RoleAdmin)
	second.Do("DELETE", first, nil).Want(204)
	second.Do("DELETE", first, nil).Want(404)
	s.Admin.Do("GET", "/admin/tokens", nil).Want(401)
	for _, path := range []string{"/admin/tokens", "/admin/events"} {
		if body := string(second.Do("GET", path, nil).Want(200).Body); strings.Contains(body, second.Token) || strings.Contains(body, Sum(second.Token)) {
			t.Errorf("%s shows a secret: %s", path, body)
		}
	}
}
