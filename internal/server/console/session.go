package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/service"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
	"github.com/verifierd/verifierd/receipt"
)

const (
	cookieName = "verifierd_session"
	// sessionLifetime is a long shift. Use does not extend it.
	sessionLifetime = 12 * time.Hour
	// maxSessions bounds what one token can store. Past it, the oldest end.
	maxSessions    = 100
	sessionTimeout = 5 * time.Second
)

// A session is what the cookie holds: the id of a token, and a random secret that has nothing to do with the token's own.
type session struct {
	tokenID uuid.UUID
	secret  string
}

func sessionOf(r *http.Request) (s session, ok bool) {
	cookie, err := r.Cookie(cookieName)
	if err != nil {
		return s, false
	}
	id, secret, _ := strings.Cut(cookie.Value, ".")
	tokenID, err := uuid.Parse(id)
	return session{tokenID, secret}, err == nil
}

func (s session) String() string { return s.tokenID.String() + "." + s.secret }

// key returns the session's primary key, and then more arguments.
func (s session) key(more ...any) []any {
	digest := receipt.Sum([]byte(s.secret))
	return append([]any{postgres.UUID(s.tokenID), digest[:]}, more...)
}

// setCookie is Lax, so that a link from a chat or a ticket opens signed in. No GET changes anything.
func setCookie(w http.ResponseWriter, r *http.Request, value string, lifetime time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName, Value: value, Path: Root, MaxAge: int(lifetime.Seconds()), HttpOnly: true, SameSite: http.SameSiteLaxMode,
		// Behind a proxy that ends TLS, the form's origin still says how the browser connects.
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	})
}

// sessions are in the database, so that every replica knows of a sign-in or sign-out at once.
type sessions struct {
	pool     *pgxpool.Pool
	registry *registry.Registry
	alarm    *rowauth.Alarm
}

// macFields lists what a session's MAC covers, so that a row can be neither made up nor prolonged.
func (s session) macFields(expiresAt time.Time) [][]byte {
	return [][]byte{s.tokenID[:], []byte(s.secret), rowauth.Int(expiresAt.UnixMicro())}
}

func (ss sessions) rowKey() rowauth.Key { return ss.registry.Cached().RowKeys().Current() }

func (ss sessions) begin(ctx context.Context, s session, now time.Time) error {
	expiresAt := now.Add(sessionLifetime).Truncate(time.Microsecond)
	mac := ss.rowKey().MAC(rowauth.Session, s.macFields(expiresAt)...)
	return ss.write(ctx, func(tx *postgres.Tx) {
		tx.Queue(`DELETE FROM console_sessions WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM console_sessions WHERE expires_at <= $2::timestamptz OR ctid = ANY (ARRAY(
				SELECT ctid FROM console_sessions WHERE token_id = $1::uuid ORDER BY expires_at DESC OFFSET $3::bigint))
			FOR UPDATE SKIP LOCKED))`, s.key()[0], now, maxSessions-1)
		tx.Queue(`INSERT INTO console_sessions (token_id, secret_sha256, expires_at, mac)
			VALUES ($1::uuid, $2::bytea, $3::timestamptz, $4::bytea)`, s.key(expiresAt, mac)...)
	})
}

func (ss sessions) end(ctx context.Context, s session) error {
	return ss.write(ctx, func(tx *postgres.Tx) {
		tx.Queue(`DELETE FROM console_sessions WHERE token_id = $1::uuid AND secret_sha256 = $2::bytea`, s.key()...)
	})
}

func (ss sessions) write(ctx context.Context, queue func(*postgres.Tx)) error {
	ctx, cancel := context.WithTimeout(ctx, sessionTimeout)
	defer cancel()
	return postgres.Transact(ctx, ss.pool, func(tx *postgres.Tx) error {
		queue(tx)
		return nil
	})
}

func (ss sessions) check(ctx context.Context, s session, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, sessionTimeout)
	defer cancel()
	var (
		expiresAt pgtype.Timestamptz // a forged row may hold infinity
		mac       []byte
	)
	err := ss.pool.QueryRow(ctx, `SELECT expires_at, mac FROM console_sessions
		WHERE token_id = $1::uuid AND secret_sha256 = $2::bytea AND expires_at > $3::timestamptz`, s.key(now)...).Scan(&expiresAt, &mac)
	if errors.Is(err, pgx.ErrNoRows) {
		return service.ErrUnauthorized
	}
	if err != nil {
		return fmt.Errorf("reading a console session: %w", err)
	}
	if !ss.rowKey().Valid(mac, rowauth.Session, s.macFields(expiresAt.Time)...) {
		ss.alarm.Raise(rowauth.Session, 1)
		return service.ErrUnauthorized
	}
	return nil
}
