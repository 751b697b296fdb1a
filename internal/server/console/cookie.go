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

// setCookie sets the session cookie, or deletes it if the lifetime is negative.
func setCookie(w http.ResponseWriter, r *http.Request, value string, lifetime time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name:     cookieName,
		Value:    value,
		Path:     Root,
		MaxAge:   int(lifetime.Seconds()),
		HttpOnly: true,
		// Lax lets a link from a chat or a ticket open signed in. It is safe because no GET changes anything.
		SameSite: http.SameSiteLaxMode,
		// Behind a proxy that terminates TLS, the form's origin still says how the browser connects.
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	})
}
