package console

import (
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/server/httpapi"
	"github.com/verifierd/verifierd/internal/service"
)

// maxSignInBytes is all that is read from somebody who has shown no token yet.
const maxSignInBytes = 4 << 10

// askToSignIn remembers the page, so that a shared link survives signing in.
func (v *visit) askToSignIn() {
	next := ""
	if v.r.Method == http.MethodGet && v.In("/") {
		next = v.r.URL.RequestURI()
	}
	_ = v.redirect(link("/sign-in", "next", next))
}

// destination keeps only a path and query inside the console, so that nobody can be sent elsewhere.
func destination(next string) string {
	to, err := url.Parse(next)
	if err != nil || !strings.HasPrefix(path.Clean(to.Path), Root+"/") {
		return Root
	}
	return linkWith(strings.TrimPrefix(path.Clean(to.Path), Root), to.Query())
}

func showSignIn(v *visit) error { return v.render("sign-in", "Sign in", nil) }

func signIn(v *visit) error {
	controller := http.NewResponseController(v.w)
	_ = controller.SetReadDeadline(time.Now().Add(v.api.Gate.ReadTimeout)) // if the connection is gone, so says the read
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxSignInBytes)
	if err := v.r.ParseForm(); err != nil {
		return badRequest("the form is too large, malformed or cut short: send only the token")
	}
	_ = controller.SetReadDeadline(time.Time{})

	secret := strings.TrimSpace(v.r.PostForm.Get("token"))
	caller, err := v.api.Identify(v.r, func(s *registry.Snapshot, now time.Time) *api.Token { return s.TokenFor(secret, now) })
	if err == nil {
		err = v.door(caller).Admit(v.w, v.r, caller, func(*httpapi.Visit) error { return v.beginSession(caller) })
	}
	if errors.Is(err, service.ErrUnauthorized) {
		v.Problem = api.Problemf(http.StatusForbidden, "that token is unknown, deleted or expired: check that all of it was pasted, or ask an admin for a new one")
		return showSignIn(v)
	}
	return err
}

// door lets admins in by the registry's lane, which a flood of verifications does not fill.
func (v *visit) door(caller *auth.Principal) *httpapi.Operation {
	if admins := v.operations["GET /admin/tokens"]; admins.Permit(caller) == nil {
		return admins
	}
	return v.operations[anyone]
}

func (v *visit) beginSession(caller *auth.Principal) error {
	if previous, ok := sessionOf(v.r); ok {
		if err := v.sessions.end(v.r.Context(), previous); err != nil {
			return err
		}
	}
	s := session{caller.TokenID, rand.Text()}
	if err := v.sessions.begin(v.r.Context(), s, v.now()); err != nil {
		return err
	}
	setCookie(v.w, v.r, s.String(), sessionLifetime)
	return v.redirect(destination(v.Query.Get("next")))
}

func signOut(v *visit) error {
	s, _ := sessionOf(v.r)
	if err := v.sessions.end(v.r.Context(), s); err != nil {
		return err
	}
	setCookie(v.w, v.r, "", -time.Second)
	return v.redirect(link("/sign-in"))
}
