package httpapi_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestATokenThatIsDeletedWhileItsBodyArrivesChangesNothing(t *testing.T) {
	s := newSite(t)
	for route, body := range map[string]Object{
		"POST /admin/tokens":                  {"name": "late", "role": "admin"},
		"POST /admin/keys":                    pinning(s.NewKey("late")),
		"POST /admin/keys/apply":              {"keys": []Object{pinning(s.NewKey("late"))}},
		"POST " + keyPath(s.acme) + "/retire": {},
		"POST " + keyPath(s.acme) + "/revoke": {"reason": "late"},
		"PATCH /admin/deployers/acme":         {"suspended": true},
	} {
		token := servertest.Decode[api.NewToken](s.Admin.Do("POST", "/admin/tokens", Object{"name": "leaver", "role": "admin"}), 201)
		conn := must.Get(net.Dial("tcp", strings.TrimPrefix(s.URL, "http://")))
		defer conn.Close()
		answers := bufio.NewReader(conn)
		readStatus := func() int {
			response, err := http.ReadResponse(answers, nil)
			must.Do(err)
			defer response.Body.Close()
			return response.StatusCode
		}
		must.Get(fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer %s\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", route, token.Secret, len(JSON(body))))
		// The server asks for the body only once it has let the request in.
		if status := readStatus(); status != http.StatusContinue {
			t.Fatalf("%s: got %d before the body", route, status)
		}
		s.Admin.Do("DELETE", "/admin/tokens/"+token.ID.String(), nil).Want(204)
		must.Get(conn.Write(JSON(body)))
		status := readStatus()
		newest := servertest.Decode[api.Page[api.Event]](s.Admin.Do("GET", "/admin/events?limit=1", nil), 200).Items[0]
		if status != http.StatusUnauthorized || newest.Action != api.TokenDeletedAction {
			t.Errorf("%s: got %d, and the newest event is %s", route, status, newest.Action)
		}
	}
}

func TestAPinIsRefusedIfItsKeyIDIsAnother(t *testing.T) {
	s := newSite(t)
	key := s.NewKey("core")
	wantProblem(t, s.Admin.Do("POST", "/admin/keys", With(pinning(key), "key_id", s.acme.KeyID)), 400, "public_key")
	s.Admin.Do("POST", "/admin/keys", With(pinning(key), "key_id", key.KeyID)).Want(201)
}
