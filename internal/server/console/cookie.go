package console

import (
	"net/http"
	"strings"
	"time"

	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/auth/authn"
)

const cookieName = "verifierd_session"

// sessionOf returns the session that a request's cookie claims, without checking it.
func sessionOf(r *http.Request) (authn.Session, error) {
	cookie, err := r.Cookie(cookieName)
	if err != nil {
		return authn.Session{}, auth.ErrUnauthenticated
	}
	return authn.ParseSession(cookie.Value)
}

// setCookie sets a cookie, or deletes it if the lifetime is negative.
func (v *visit) setCookie(name, value string, lifetime time.Duration) {
	http.SetCookie(v.w, &http.Cookie{
		Name:     name,
		Value:    value,
		Path:     Root,
		MaxAge:   int(lifetime.Seconds()),
		HttpOnly: true,
		// Lax lets a link from a chat or a ticket open signed in. It is safe because no GET changes anything.
		SameSite: http.SameSiteLaxMode,
		Secure:   v.browserUsesTLS(),
	})
}

// browserUsesTLS also works behind a proxy that terminates TLS. There, a form's origin or the
// address for single sign-on says how the browser connects.
func (v *visit) browserUsesTLS() bool {
	if client := v.api.Auth.SSO; client != nil && v.In("/sso/") && strings.HasPrefix(client.URL, "https://") {
		return true
	}
	return v.r.TLS != nil || strings.HasPrefix(v.r.Header.Get("Origin"), "https://")
}
