package console

import (
	"net/url"
	"time"

	"github.com/verifierd/verifierd/internal/auth/sso"
	"github.com/verifierd/verifierd/internal/server/problem"
)

const (
	attemptCookieName = "verifierd_sign_on"
	// maxNextBytes keeps the attempt's cookie within the 4 KiB that browsers store.
	maxNextBytes = 2000
)

// startSignOn sends the browser to the provider. It is reached by a link and not by a form, because
// the content policy keeps a form from leading to another site.
func startSignOn(v *visit) error {
	next := destination(v.Query.Get("next"))
	if len(next) > maxNextBytes {
		next = Root
	}
	address, cookie, err := v.api.Auth.BeginSignOn(v.r.Context(), next)
	if err != nil {
		return v.refuseSignOn(err)
	}
	v.setCookie(attemptCookieName, cookie, sso.AttemptLifetime)
	return v.redirect(address)
}

// finishSignOn is where the provider sends the browser back.
func finishSignOn(v *visit) error {
	answer := v.Query
	v.Query = url.Values{}
	attempt, err := v.r.Cookie(attemptCookieName)
	if err != nil {
		return v.refuseSignOn(sso.ErrUnknownAttempt)
	}
	caller, next, err := v.api.Auth.FinishSignOn(v.r.Context(), attempt.Value, answer)
	v.Query.Set("next", next)
	if err != nil {
		return v.refuseSignOn(err)
	}
	v.setCookie(attemptCookieName, "", -time.Second)
	return v.signInAs(caller)
}

// refuseSignOn shows the sign-in page again, with the cause.
func (v *visit) refuseSignOn(err error) error {
	refusal, expected := problem.Expected(err)
	if !expected {
		return err
	}
	v.Problem = refusal
	return showSignIn(v)
}
