package authn

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
	"github.com/verifierd/verifierd/receipt"
)

const (
	// SessionLifetime is how long a token's session lasts, which is enough for a long shift.
	// Using a session does not extend it.
	SessionLifetime = 12 * time.Hour
	// maxSessions limits the sessions of one token or person. Beyond it, the oldest are ended.
	maxSessions = 100
)

// A Session is the credential of someone who has signed in to the console. It holds
// the id of their token, and a random secret that is unrelated to the token's secret.
// After single sign-on, the secret also says who they are: see signon.go.
//
// Sessions are stored in the database, so that every replica knows of a sign-in or
// a sign-out at once.
type Session struct {
	// owner is stored in the column token_id.
	owner  uuid.UUID
	secret string
}

// ParseSession reads the text that Encode returned. It checks only the form.
func ParseSession(text string) (Session, error) {
	id, secret, _ := strings.Cut(text, ".")
	owner, err := uuid.Parse(id)
	if err != nil {
		return Session{}, auth.ErrUnauthenticated
	}
	return Session{owner: owner, secret: secret}, nil
}

// Encode returns the session as the value of a cookie. The result is a secret.
func (s Session) Encode() string { return s.owner.String() + "." + s.secret }

// secretHash is what the database stores in place of the secret.
func (s Session) secretHash() []byte {
	digest := receipt.Sum([]byte(s.secret))
	return digest[:]
}

// macFields lists what a session's MAC covers. Someone who can write to the database
// but lacks the key can neither create a session nor extend one.
func (s Session) macFields(expiresAt time.Time) [][]byte {
	return [][]byte{s.owner[:], []byte(s.secret), rowauth.Int(expiresAt.UnixMicro())}
}

func (a *Authenticator) rowKey() rowauth.Key { return a.Registry.Cached().RowKeys().Current() }

// Session returns the principal for a session.
//
// A token's id is no secret, so anyone can cause the query that checks a session.
// Session therefore calls reserve first, with the name that the session claims. If
// reserve fails, so does Session. Otherwise Session calls release after the query.
func (a *Authenticator) Session(ctx context.Context, s Session, reserve func(name string) (release func(), err error)) (*auth.Principal, error) {
	claimed, err := a.claimedBy(ctx, s)
	if err != nil {
		return nil, err
	}
	release, err := reserve(claimed.Name)
	if err != nil {
		return nil, err
	}
	defer release()
	if err := a.CheckSession(ctx, s); err != nil {
		return nil, err
	}
	return claimed, nil
}

// TakesTokens reports whether a token can be used to sign in to the console.
func (a *Authenticator) TakesTokens() bool { return a.SSO == nil || a.SSO.TokenSignIn }

// claimedBy returns the principal that a session names, without looking for its row.
func (a *Authenticator) claimedBy(ctx context.Context, s Session) (*auth.Principal, error) {
	if s.isPersons() {
		return a.personIn(s)
	}
	if !a.TakesTokens() {
		return nil, auth.ErrUnauthenticated
	}
	return a.holderOf(ctx, func(snapshot *registry.Snapshot) *api.Token { return snapshot.Token(s.owner, a.Now()) })
}

// CheckSession checks that a session exists, has not expired and is not forged. It
// does not check the caller's authority, which Confirm does.
func (a *Authenticator) CheckSession(ctx context.Context, s Session) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var (
		expiresAt pgtype.Timestamptz // A forged row may hold infinity, which time.Time cannot.
		mac       []byte
	)
	err := a.Pool.QueryRow(ctx, `SELECT expires_at, mac FROM console_sessions
		WHERE token_id = $1::uuid AND secret_sha256 = $2::bytea AND expires_at > $3::timestamptz`,
		postgres.UUID(s.owner), s.secretHash(), a.Now()).Scan(&expiresAt, &mac)
	if errors.Is(err, pgx.ErrNoRows) {
		return auth.ErrUnauthenticated
	}
	if err != nil {
		return fmt.Errorf("reading a console session: %w", err)
	}
	if !a.rowKey().Valid(mac, rowauth.Session, s.macFields(expiresAt.Time)...) {
		a.Alarm.Raise(rowauth.Session, 1)
		return auth.ErrUnauthenticated
	}
	return nil
}

// BeginSession stores a new session for an authenticated caller. It also deletes
// expired sessions, and the caller's oldest ones if there would be too many. It
// returns the session with its lifetime.
func (a *Authenticator) BeginSession(ctx context.Context, caller *auth.Principal) (s Session, lifetime time.Duration, err error) {
	s = Session{owner: caller.TokenID, secret: rand.Text()}
	lifetime = SessionLifetime
	if caller.SignOn != nil {
		lifetime = a.SSO.Lifetime
		s, err = a.personSession(caller)
		if err != nil {
			return Session{}, 0, err
		}
	}
	now := a.Now()
	expiresAt := now.Add(lifetime).Truncate(time.Microsecond)
	mac := a.rowKey().MAC(rowauth.Session, s.macFields(expiresAt)...)
	err = a.writeSessions(ctx, func(tx *postgres.Tx) {
		tx.Queue(`DELETE FROM console_sessions WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM console_sessions WHERE expires_at <= $2::timestamptz OR ctid = ANY (ARRAY(
				SELECT ctid FROM console_sessions WHERE token_id = $1::uuid ORDER BY expires_at DESC OFFSET $3::bigint))
			FOR UPDATE SKIP LOCKED))`, postgres.UUID(s.owner), now, maxSessions-1)
		tx.Queue(`INSERT INTO console_sessions (token_id, secret_sha256, expires_at, mac)
			VALUES ($1::uuid, $2::bytea, $3::timestamptz, $4::bytea)`, postgres.UUID(s.owner), s.secretHash(), expiresAt, mac)
	})
	if err != nil {
		return Session{}, 0, err
	}
	return s, lifetime, nil
}

// EndSession deletes a session. It is not an error if there is no such session.
func (a *Authenticator) EndSession(ctx context.Context, s Session) error {
	return a.writeSessions(ctx, func(tx *postgres.Tx) {
		tx.Queue(`DELETE FROM console_sessions WHERE token_id = $1::uuid AND secret_sha256 = $2::bytea`, postgres.UUID(s.owner), s.secretHash())
	})
}

func (a *Authenticator) writeSessions(ctx context.Context, queue func(*postgres.Tx)) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	err := postgres.Transact(ctx, a.Pool, func(tx *postgres.Tx) error {
		queue(tx)
		return nil
	})
	if err != nil {
		return fmt.Errorf("writing a console session: %w", err)
	}
	return nil
}
