package console_test

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

var tokenSecret = regexp.MustCompile(`vfd_\w+`)

func TestCopiesOfAFormActOnceOnAnyReplica(t *testing.T) {
	var ahead atomic.Int64
	first := servertest.Start(t, func(c *server.Config) {
		c.Now = func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
	})
	second := first.Another(func(c *server.Config) { c.DatabaseURL += "&default_query_exec_mode=exec" })
	here := signedIn(t, first.Admin)
	users := []user{here, {t, second.URL, here.cookie}}
	form := encode("form_id", "1", "back", "/console/tokens?cursor=1", "name", "shipping", "role", "consumer")
	before := first.API.Registry.Cached().Version
	replies := make([]*reply, 4)
	var sending sync.WaitGroup
	for i := range replies {
		sending.Go(func() { replies[i] = users[i%2].do("POST", "/console/tokens", form) })
	}
	sending.Wait()
	secret := tokenSecret.FindString(here.follow(replies[0]).body)
	signedIn(t, &servertest.Caller{URL: first.URL, Token: secret})
	for _, r := range replies {
		if to := r.location(); to != "/console/tokens?cursor=1" {
			t.Errorf("the form leads to %s", to)
		}
		users[1].follow(r).want(200, "Created the consumer token", secret)
	}
	var stored []byte
	must.Do(first.API.Reads.QueryRow(t.Context(), "SELECT outcome FROM console_forms").Scan(&stored))
	if tokenSecret.Match(stored) {
		t.Error("the database holds the secret")
	}
	signedIn(t, first.Admin).follow(replies[0]).want(200).lacks(secret, "Created the")

	ahead.Store(int64(2 * time.Minute))
	here.follow(here.do("POST", "/console/tokens", form)).want(200, "had been sent before").lacks(secret)
	must.Get(first.API.Reads.Exec(t.Context(), "UPDATE console_forms SET outcome = ''"))
	here.do("POST", "/console/tokens", form).want(409, "is not known")
	here.do("POST", "/console/tokens", encode("name", "shipping", "role", "consumer")).want(400, "nothing was done")
	if made := first.API.Registry.Cached().Version - before; made != 1 {
		t.Errorf("%d changes were made", made)
	}
}

func TestEveryFormThatChangesSomethingHasAnID(t *testing.T) {
	readOnly := regexp.MustCompile(`action="[^"]*/(sign-out|content|inspect|search)"`)
	signedIn(t, newScene(t).Admin).crawl(func(page *reply) {
		for _, form := range regexp.MustCompile(`(?s)<form[^>]*method="post".*?</form>`).FindAllString(page.body, -1) {
			if !readOnly.MatchString(form) && !strings.Contains(form, `name="form_id"`) {
				t.Errorf("%s has the form %.100s", page.Request.URL, form)
			}
		}
	})
}

func TestARefusedFormKeepsItsValuesAndUsesItsOwnWords(t *testing.T) {
	s := newScene(t)
	admin, public := signedIn(t, s.Admin), s.NewKey("acme").PublicKey.String()
	backwards := encode("form_id", "1", "deployer", "acme", "public_key", public, "not_before", "2031-01-01T00:00:00Z", "not_after", "2030-01-01T00:00:00Z")
	for range 2 {
		admin.do("POST", "/console/keys", backwards).want(400, "“Not before” must be earlier than “Not after”", public)
	}
	admin.post("/console/tokens", "name", "x", "role", "admin", "expires_at", "2020-01-01T00:00:00Z").want(400, "“Expires” must be in the future")
	admin.post("/console/deployer?name=acme", "suspended", "true", "reason", " \u00a0").want(400, "must say why")
	long := strings.Repeat("x", 3000)
	page := admin.post("/console/deployer?name=acme", "may_root", "false", "reason", long).want(400)
	if !slices.Contains(page.attributes("value"), long) || len(page.attributes("open")) != 1 {
		t.Error("the form was closed or cleared")
	}
}

func TestAKeyShowsWhatItCanDoNow(t *testing.T) {
	s := newScene(t)
	admin := signedIn(t, s.Admin)
	check := func(key *Key, reason api.Reason, shown string) {
		t.Helper()
		s.verify(s.Sign(key, nil, receipt.LinkedList).Request(), reason)
		for _, page := range []string{"/console/keys/" + key.KeyID.String(), "/console/keys?deployer=" + key.Deployer, "/console/deployer?name=" + key.Deployer, "/console/search?q=" + key.Deployer} {
			admin.get(page).want(200, key.KeyID.String(), shown)
		}
	}
	early := s.NewKey("early")
	s.Admin.Do("POST", "/admin/keys", Object{"deployer": "early", "public_key": early.PublicKey, "not_before": s.Time(time.Hour)}).Want(201)
	check(early, api.KeyNotValid, "not yet valid")
	retire := "/console/keys/" + s.acme.KeyID.String() + "/retire"
	admin.post(retire, "retire_at", s.Time(time.Hour)).want(303)
	check(s.acme, "", "✓ active signs until")
	admin.get("/console/keys?status=active").want(200, s.acme.KeyID.String())
	admin.get("/console/keys?status=retired").want(200, s.acme.KeyID.String())
	admin.post(retire, "retire_at", s.Time(-time.Hour)).want(200, "in the past?", "cannot be undone")
	check(s.acme, "", "✓ active signs until")
	admin.post(retire, "retire_at", s.Time(-time.Hour), "confirmed", "true").want(303)
	check(s.acme, api.KeyNotValid, "– retired")
	admin.get("/console/keys?status=active").want(200).lacks(s.acme.KeyID.String())
	admin.get("/console/keys?status=retired").want(200, s.acme.KeyID.String())
	s.Admin.Do("PATCH", "/admin/deployers/globex", Object{"suspended": true}).Want(200)
	check(s.globex, api.DeployerSuspended, "✕ deployer suspended")
}
