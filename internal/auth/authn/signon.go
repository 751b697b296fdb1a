package authn

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/auth/sso"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

// The browser keeps a sign-in that is under way, and afterwards who signed in. Both carry a MAC
// that any replica can check, and that also covers the configuration of single sign-on. So
// strangers store nothing in the database, and a change to the rules signs everyone out.
const (
	attemptCookie rowauth.Kind = "sign_on_attempt"
	personCookie  rowauth.Kind = "sign_on_person"
)

var errEndedMeanwhile = errkind.Forbidden.Errorf("an admin ended your sessions while this sign-in was under way: sign in again")

// pendingSignOn is what the browser keeps of a sign-in that is under way.
type pendingSignOn struct {
	sso.Attempt
	// Version is the registry's when the sign-in began.
	Version int64 `json:"version"`
}

// signedOn is what a person's session says of them.
type signedOn struct {
	sso.Person
	Epoch     uuid.UUID `json:"epoch"`
	ExpiresAt time.Time `json:"expires_at"`
	// Random makes the session's secret impossible to guess.
	Random string `json:"random"`
}

// BeginSignOn starts a person's sign-in. It returns the provider's address, and the value of a
// cookie for FinishSignOn. SSO must be set.
func (a *Authenticator) BeginSignOn(ctx context.Context, next string) (address, cookie string, err error) {
	snapshot, err := a.freshSnapshot(ctx)
	if err != nil {
		return "", "", err
	}
	attempt, address, err := a.SSO.Begin(ctx, next)
	if err != nil {
		return "", "", err
	}
	cookie, err = a.sign(attemptCookie, pendingSignOn{Attempt: attempt, Version: snapshot.Version})
	return address, cookie, err
}

// FinishSignOn takes the provider's answer, and returns the person and the page that they asked
// for. The caller then calls BeginSession. SSO must be set.
func (a *Authenticator) FinishSignOn(ctx context.Context, cookie string, answer url.Values) (caller *auth.Principal, next string, err error) {
	var attempt pendingSignOn
	if !a.readSigned(attemptCookie, cookie, &attempt) {
		return nil, "", sso.ErrUnknownAttempt
	}
	person, err := a.SSO.Finish(ctx, attempt.Attempt, answer)
	if err != nil {
		return nil, attempt.Next, err
	}
	snapshot, err := a.freshSnapshot(ctx)
	if err != nil {
		return nil, attempt.Next, err
	}
	// Otherwise someone could keep a code from before the provider removed them, and use it afterwards.
	if snapshot.SessionsEndedAfter(person.Name, attempt.Version) {
		a.Log.Warn("refused a sign-in", "name", person.Name, "error", errEndedMeanwhile)
		return nil, attempt.Next, errEndedMeanwhile
	}
	signOn := &auth.SignOn{Epoch: snapshot.SessionEpoch(person.Name), ExpiresAt: a.Now().Add(a.SSO.Lifetime)}
	caller = &auth.Principal{Name: person.Name, Role: person.Role, SignOn: signOn}
	if !snapshot.Authorizes(caller, a.Now()) {
		return nil, attempt.Next, refusal(snapshot)
	}
	return caller, attempt.Next, nil
}

// personSession returns a new session for a person. Its owner is derived from their name, so
// that the limit on a token's sessions applies to a person's too.
func (a *Authenticator) personSession(caller *auth.Principal) (Session, error) {
	secret, err := a.sign(personCookie, signedOn{
		Person: sso.Person{Name: caller.Name, Role: caller.Role}, Epoch: caller.SignOn.Epoch, ExpiresAt: caller.SignOn.ExpiresAt, Random: rand.Text(),
	})
	return Session{owner: uuid.NewSHA1(uuid.Nil, []byte(caller.Name)), secret: secret}, err
}

// isPersons reports whether a session claims to be from single sign-on. A token's session has a
// secret of one part.
func (s Session) isPersons() bool { return strings.Contains(s.secret, ".") }

// personIn returns the person that a session is for, without looking for its row.
func (a *Authenticator) personIn(s Session) (*auth.Principal, error) {
	var person signedOn
	if a.SSO == nil || !a.readSigned(personCookie, s.secret, &person) {
		return nil, auth.ErrUnauthenticated
	}
	return &auth.Principal{Name: person.Name, Role: person.Role, SignOn: &auth.SignOn{Epoch: person.Epoch, ExpiresAt: person.ExpiresAt}}, nil
}

// sign returns a value and its MAC, as text that a cookie can hold.
func (a *Authenticator) sign(kind rowauth.Kind, value any) (string, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return "", fmt.Errorf("encoding a cookie: %w", err)
	}
	text := base64.RawURLEncoding.EncodeToString(encoded)
	return text + "." + base64.RawURLEncoding.EncodeToString(a.rowKey().MAC(kind, a.SSO.Fingerprint, []byte(text))), nil
}

// readSigned decodes what sign returned, and reports whether it is authentic.
func (a *Authenticator) readSigned(kind rowauth.Kind, cookie string, into any) bool {
	text, macText, _ := strings.Cut(cookie, ".")
	mac, err := base64.RawURLEncoding.DecodeString(macText)
	if err != nil || !a.rowKey().Valid(mac, kind, a.SSO.Fingerprint, []byte(text)) {
		return false
	}
	encoded, err := base64.RawURLEncoding.DecodeString(text)
	return err == nil && json.Unmarshal(encoded, into) == nil
}
