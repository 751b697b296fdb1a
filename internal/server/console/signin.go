package console

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/server/access"
	"github.com/verifierd/verifierd/internal/server/requestbody"
	"github.com/verifierd/verifierd/internal/textfile"
)

// maxSignInBytes limits what is read from someone who has not yet shown a token.
const maxSignInBytes = 4 << 10

// askToSignIn redirects to the sign-in page. It remembers the requested page, so that a
// shared link still works after signing in.
func (v *visit) askToSignIn() {
	next := ""
	if v.r.Method != http.MethodPost && v.In("/") {
		next = v.r.URL.RequestURI()
	}
	_ = v.redirect(link("/sign-in", "next", next))
}

// destination returns the page to open after signing in. It keeps only a path and query
// inside the console, which prevents an open redirect.
func destination(next string) string {
	to, err := url.Parse(next)
	if err != nil || !strings.HasPrefix(path.Clean(to.Path), Root+"/") {
		return Root
	}
	return linkWith(strings.TrimPrefix(path.Clean(to.Path), Root), to.Query())
}

type signInPage struct {
	// SignOn is the address that starts single sign-on, if that is configured.
	SignOn      string
	TakesTokens bool
}

func showSignIn(v *visit) error {
	page := signInPage{TakesTokens: v.api.Auth.TakesTokens()}
	if client := v.api.Auth.SSO; client != nil {
		// The address is absolute, so that the attempt's cookie is set on the host that the provider returns to.
		page.SignOn = client.URL + link("/sso/start", "next", v.Query.Get("next"))
	}
	return v.render("sign-in", "Sign in", page)
}

func signIn(v *visit) error {
	if !v.api.Auth.TakesTokens() {
		v.Problem = api.Problemf(http.StatusForbidden, "this console takes no tokens: use single sign-on")
		return showSignIn(v)
	}
	body, err := requestbody.Open(v.w, v.r, requestbody.Limits{What: "the form", Bytes: maxSignInBytes, Timeout: v.api.Gate.ReadTimeout})
	if err != nil {
		return err
	}
	v.r.Body = io.NopCloser(body)
	if err := v.r.ParseForm(); err != nil {
		return badRequest("the form is too large, malformed or cut short: send only the token")
	}

	token, err := textfile.ParseToken(v.r.PostForm.Get("token"))
	if err != nil {
		v.Problem = api.Problemf(http.StatusForbidden, "%v", err)
		return showSignIn(v)
	}
	err = v.signInWith(token)
	if errors.Is(err, auth.ErrUnauthenticated) {
		v.Problem = api.Problemf(http.StatusForbidden, "that token is unknown, deleted or expired: check that all of it was pasted, or ask an admin for a new one")
		return showSignIn(v)
	}
	return err
}

func (v *visit) signInWith(secret string) error {
	caller, err := v.api.Auth.Token(v.r.Context(), secret)
	if err != nil {
		return err
	}
	return v.signInAs(caller)
}

func (v *visit) signInAs(caller *auth.Principal) error {
	// Those who can revoke a key sign in through the registry's request class, which a flood of
	// verifications does not fill.
	operation := access.UseConsole
	if access.ManageKeys.Roles.Allows(caller) {
		operation = access.ManageKeys
	}
	return v.api.Admit(v.w, v.r, caller, operation, func(*access.Request) error { return v.beginSession(caller) })
}

// beginSession replaces the browser's session, if it has one, with a new one.
func (v *visit) beginSession(caller *auth.Principal) error {
	if previous, err := sessionOf(v.r); err == nil {
		if err := v.api.Auth.EndSession(v.r.Context(), previous); err != nil {
			return err
		}
	}
	session, lifetime, err := v.api.Auth.BeginSession(v.r.Context(), caller)
	if err != nil {
		return err
	}
	v.setCookie(cookieName, session.Encode(), lifetime)
	return v.redirect(destination(v.Query.Get("next")))
}

func signOut(v *visit) error {
	if err := v.api.Auth.EndSession(v.r.Context(), v.session); err != nil {
		return err
	}
	v.setCookie(cookieName, "", -time.Second)
	v.w.Header().Set("Clear-Site-Data", `"cache"`) // The browser may have kept results of Inspect.
	return v.redirect(link("/sign-in"))
}
