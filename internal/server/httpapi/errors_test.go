package httpapi_test

import (
	"bytes"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/ledgertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

// A faultySite is a site whose log can be read, and whose clock can be made to panic.
type faultySite struct {
	*site
	logFile    string
	panicsOnce atomic.Bool
}

func newFaultySite(t *testing.T) *faultySite {
	s := &faultySite{logFile: filepath.Join(t.TempDir(), "log")}
	log := must.Get(os.Create(s.logFile))
	t.Cleanup(func() { _ = log.Close() })
	s.site = newSite(t, func(c *server.Config) {
		c.Log = slog.New(slog.NewTextHandler(log, nil))
		c.Now = func() time.Time {
			// Background loops read the clock too, and a panic there would end the process.
			if bytes.Contains(debug.Stack(), []byte("net/http")) && s.panicsOnce.Swap(false) {
				panic("the clock is broken")
			}
			return time.Now()
		}
	})
	return s
}

// wantFailure checks that a reply says that the outcome is unknown, that only a 503
// invites a retry, and that the cause is in the log but not in the reply.
func (s *faultySite) wantFailure(reply *servertest.Reply, status int, cause string) {
	s.t.Helper()
	wantProblem(s.t, reply, status, "may or may not have taken effect")
	if retry := reply.Header.Get("Retry-After"); (retry != "") != (status == http.StatusServiceUnavailable) {
		s.t.Errorf("a %d has Retry-After %q", status, retry)
	}
	if strings.Contains(string(reply.Body), cause) {
		s.t.Errorf("the reply shows the cause: %s", reply.Body)
	}
	log := string(must.Get(os.ReadFile(s.logFile)))
	for line := range strings.Lines(log) {
		if strings.Contains(line, "request failed") && strings.Contains(line, cause) {
			return
		}
	}
	s.t.Errorf("the log has no failed request with %q:\n%s", cause, log)
}

func TestAStatementThatCannotWorkIsA500(t *testing.T) {
	s := newFaultySite(t)
	request := s.leaf().Request()
	s.exec("ALTER TABLE verdicts RENAME TO misplaced")
	s.wantFailure(s.billing.Do("POST", "/verify", request), http.StatusInternalServerError, "42P01")
	s.exec("ALTER TABLE misplaced RENAME TO verdicts")
	wantVerdict(s.billing, request, accepted)
}

func TestAPanicIsA500AndTheServerGoesOn(t *testing.T) {
	s := newFaultySite(t)
	request := s.leaf().Request()
	s.panicsOnce.Store(true)
	s.wantFailure(s.billing.Do("POST", "/verify", request), http.StatusInternalServerError, "the clock is broken")
	wantVerdict(s.billing, request, accepted)

	s.panicsOnce.Store(true)
	page, err := http.PostForm(s.URL+"/console/sign-in", map[string][]string{"token": {s.Admin.Token}})
	must.Do(err)
	defer page.Body.Close()
	if html := string(must.Get(io.ReadAll(page.Body))); page.StatusCode != http.StatusInternalServerError || strings.Contains(html, "clock") {
		t.Errorf("the console answered %d: %s", page.StatusCode, html)
	}
}

func TestADamagedRowIsA500(t *testing.T) {
	s := newFaultySite(t)
	path := "/verdicts/" + wantVerdict(s.billing, s.leaf().Request(), accepted).ID.String() + "/evidence"
	s.billing.Do("GET", path, nil).Want(http.StatusOK)
	// Without a MAC the row looks like one from an older release, so it is read and not ignored as forged.
	ledgertest.UnpackAll(t.Context(), s.API.Reads)
	s.exec("SET LOCAL session_replication_role = replica; UPDATE verdicts SET inputs = inputs || ' '")
	reply := s.billing.Do("GET", path, nil)
	s.wantFailure(reply, http.StatusInternalServerError, "match the log")
	wantProblem(t, reply, http.StatusInternalServerError, "verifierd audit")
}

func TestADatabaseThatRestartsAsReadOnlyIsA503(t *testing.T) {
	s := newFaultySite(t)
	conn := must.Get(pgx.Connect(t.Context(), s.Config.DatabaseURL))
	defer conn.Close(t.Context())
	database := pgx.Identifier{conn.Config().Database}.Sanitize()
	must.Get(conn.Exec(t.Context(), "ALTER DATABASE "+database+" SET default_transaction_read_only = on"))
	must.Get(conn.Exec(t.Context(), `SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
		WHERE datname = current_database() AND pid <> pg_backend_pid()`))
	// The first requests meet the closed connections, and the later ones a read-only database.
	for range 10 {
		s.billing.Do("POST", "/verify", s.leaf().Request()).Want(http.StatusServiceUnavailable)
	}
	s.wantFailure(s.billing.Do("POST", "/verify", s.leaf().Request()), http.StatusServiceUnavailable, "read-only")
}
