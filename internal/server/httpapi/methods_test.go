package httpapi_test

import (
	"bytes"
	"testing"

	"github.com/verifierd/verifierd/api"
)

func TestHEADAnswersAsGETDoesAndRecordsNothing(t *testing.T) {
	s := newSite(t)
	leaf, unretained := s.leaf(), s.leaf()
	verdict := wantVerdict(s.billing, leaf.Request(retaining), accepted)
	wantVerdict(s.billing, unretained.Request(), accepted)
	replay := "/receipts/" + leaf.ID + "/replay"

	if length := s.Admin.Do("HEAD", replay, nil).Want(200).Header.Get("Content-Length"); length != "" {
		t.Errorf("HEAD gave away the content's size, %s", length)
	}
	if events := s.Admin.Do("GET", "/admin/events", nil).Want(200).Body; bytes.Contains(events, []byte(api.ContentReadAction)) {
		t.Errorf("HEAD recorded a read: %s", events)
	}
	s.Admin.Enrol("payroll", api.RoleConsumer).Do("HEAD", replay, nil).Want(404)
	s.Admin.Do("HEAD", replay, nil, "Authorization", "").Want(401)

	for _, path := range []string{
		"/openapi.yaml", "/log/key", "/admin/keys", "/admin/restore", "/verdicts/" + verdict.ID.String(),
		"/verdicts?format=csv", "/verdicts?format=ndjson", "/verdicts?format=csv&since=never",
		"/receipts/" + leaf.ID + "/history", replay, "/receipts/" + unretained.ID + "/replay",
	} {
		head, get := s.Admin.Do("HEAD", path, nil), s.Admin.Do("GET", path, nil)
		head.Want(get.Status)
		for _, name := range []string{"Content-Type", "Content-Disposition", "Cache-Control"} {
			if head.Header.Get(name) != get.Header.Get(name) {
				t.Errorf("%s has the %s %q for HEAD, and %q for GET", path, name, head.Header.Get(name), get.Header.Get(name))
			}
		}
	}
}

func TestEvery405ListsTheAllowedMethods(t *testing.T) {
	s := newSite(t)
	for _, c := range []struct{ method, path, allow string }{
		{"GET", "/verify", "POST"},
		{"PUT", "/admin/keys", "GET, HEAD, POST"},
		{"PROPFIND", "/admin/deployers/a%2Fb", "GET, HEAD, PATCH"},
		{"GET", "/console/sign-out", "POST"},
		{"DELETE", "/console", "GET, HEAD"},
		{"PUT", "/console/keys", "GET, HEAD, POST"},
		{"PROPFIND", "/console/keys", "GET, HEAD, POST"},
	} {
		if got := s.Admin.Do(c.method, c.path, nil).Want(405).Header.Get("Allow"); got != c.allow {
			t.Errorf("%s %s allows %q, want %q", c.method, c.path, got, c.allow)
		}
	}
	s.Admin.Do("PROPFIND", "/nowhere", nil).Want(404)
	s.Admin.Do("HEAD", "/console/sign-in", nil).Want(200)
}
