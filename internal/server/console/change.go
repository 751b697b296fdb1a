package console

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/verifierd/verifierd/internal/auth/authn"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/server/console/once"
	"github.com/verifierd/verifierd/receipt"
)

// The hidden fields that the template "once" adds to a form.
const (
	formIDField = "form_id"
	backField   = "back"
)

// An outcome says what a form did, and which page to show next.
type outcome struct {
	// Message is shown once, at the top of that page.
	Message string
	// Secret, if set, is shown under the message for the user to copy.
	Secret string
	// To is the page's address. If it is empty, the user returns to the page that held the form.
	To string
}

// done returns an outcome that leads back to the page that held the form.
func done(format string, args ...any) outcome { return outcome{Message: fmt.Sprintf(format, args...)} }

// change is like form, for a form that changes something. The form must include the template
// "once". A reload or a double click, on any replica, then gets the first outcome again, and act
// does not run twice. act writes no response, and may use confirm to ask a question first.
func change(act func(*visit) (outcome, error), showAgain func(*visit) error) func(*visit) error {
	return form(func(v *visit) error {
		if v.Form.Has(cancelField) {
			return showAgain(v)
		}
		if v.field(formIDField) == "" {
			return badRequest("the form is out of date, so nothing was done: send it again")
		}
		result, err := v.actOnce(act)
		if question, asked := errors.AsType[*question](err); asked {
			return v.ask(question)
		}
		if err != nil {
			return inFormWords(err)
		}
		if err := v.leaveNotice(result); err != nil {
			return err
		}
		if result.Outcome.To == "" {
			return v.redirect(v.Back())
		}
		return v.redirect(result.Outcome.To)
	}, showAgain)
}

// actOnce runs act, unless this session has sent the same form with the same values before.
func (v *visit) actOnce(act func(*visit) (outcome, error)) (notice, error) {
	key := receipt.Sum([]byte(strings.Join([]string{v.session.Encode(), v.r.URL.RequestURI(), v.Form.Encode()}, "\n")))
	sealed, err := once.Do(v.r.Context(), v.api.Auth.Pool, key, authn.SessionLifetime, func(ctx context.Context) ([]byte, error) {
		defer func(original *http.Request) { v.r = original }(v.r)
		v.r = v.r.WithContext(ctx)
		result, err := act(v)
		if err != nil {
			return nil, err
		}
		return notice{Outcome: result, At: v.now()}.seal(v.session)
	})
	if err != nil {
		return notice{}, err
	}
	return openNotice(v.session, sealed)
}

// FormID returns a new id for a form, which tells it from an equal form that is meant to act again.
func (v *visit) FormID() string { return rand.Text() }

// Back returns the address of the page to return to once a form on this page has been acted on.
func (v *visit) Back() string {
	if v.r.Method == http.MethodPost {
		return destination(v.Form.Get(backField))
	}
	return v.Here()
}

// formWords replaces the names of the API's members with the words that the forms use for them.
var formWords = strings.NewReplacer(
	"public_key", "the public key", "key_id", "the key id", "system_id", "agent", "tenant_id", "tenant",
	"not_before", "“Not before”", "not_after", "“Not after”", "retire_at", "“Retire at”", "expires_at", "“Expires”",
	"leaked_at", "the time of the leak",
)

func inFormWords(err error) error {
	if refusal, ok := errkind.Of(err); ok && (refusal.Kind == errkind.Invalid || refusal.Kind == errkind.Conflict) {
		return refusal.Kind.Errorf("%s", formWords.Replace(refusal.Message))
	}
	return err
}
