package console

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"fmt"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/internal/auth/authn"
	"github.com/verifierd/verifierd/internal/server/console/once"
	"github.com/verifierd/verifierd/receipt"
)

const (
	noticeCookie = "verifierd_notice"
	// noticeLifetime is how long an outcome counts as news. After that, its secret is not shown.
	noticeLifetime = time.Minute
)

// A notice is an outcome on its way to the next page, which it reaches in a cookie. There and in
// the database it is encrypted under the session's secret, so a dump does not reveal a new token,
// and a link cannot put words on a page.
type notice struct {
	Outcome outcome
	At      time.Time
}

func noticeCipher(session authn.Session) cipher.AEAD {
	key := receipt.Sum([]byte("console notice\n" + session.Encode()))
	// These fail only for a key of the wrong size, or for a cipher other than AES.
	block, _ := aes.NewCipher(key[:])
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

func (n notice) seal(session authn.Session) ([]byte, error) {
	encoded, err := json.Marshal(n)
	if err != nil {
		return nil, fmt.Errorf("encoding a form's outcome: %w", err)
	}
	return noticeCipher(session).Seal(nil, nil, encoded, nil), nil
}

func openNotice(session authn.Session, sealed []byte) (n notice, err error) {
	encoded, err := noticeCipher(session).Open(nil, nil, sealed, nil)
	if err != nil || json.Unmarshal(encoded, &n) != nil {
		return notice{}, once.ErrUnknown
	}
	return n, nil
}

// leaveNotice has the next page show a notice.
func (v *visit) leaveNotice(n notice) error {
	n.Outcome.To = "" // An address may be too long for a cookie.
	sealed, err := n.seal(v.session)
	if err != nil {
		return err
	}
	v.setCookie(noticeCookie, base64.RawURLEncoding.EncodeToString(sealed), noticeLifetime)
	return nil
}

// takeNotice returns the outcome that this page must show, if any, and deletes its cookie. It
// works even once the session has ended, as when users delete their own token.
func (v *visit) takeNotice() *outcome {
	cookie, err := v.r.Cookie(noticeCookie)
	if err != nil || v.r.Method != http.MethodGet {
		return nil
	}
	v.setCookie(noticeCookie, "", -time.Second)
	session, err := sessionOf(v.r)
	if err != nil {
		return nil
	}
	sealed, _ := base64.RawURLEncoding.DecodeString(cookie.Value) // A damaged value does not open.
	n, err := openNotice(session, sealed)
	if err != nil {
		return nil
	}
	if v.now().Sub(n.At) > noticeLifetime {
		return &outcome{Message: "This form had been sent before, so it did nothing more. " + n.Outcome.Message}
	}
	if v.Caller == nil {
		n.Outcome.Secret = ""
	}
	return &n.Outcome
}
