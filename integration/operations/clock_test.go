package operations_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/audit"
	"github.com/verifierd/verifierd/internal/postgres/clock"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func trustedClock(t *testing.T, pool *pgxpool.Pool) *clock.Clock {
	trusted := clock.New(pool, nil, slog.Default())
	must.Do(trusted.Update(t.Context()))
	return trusted
}

func TestResetClockLowersTheFloorAndLetsNoSpentOutputInAgain(t *testing.T) {
	t.Parallel()
	// The leaf is accepted either at the true time, or when the replica and the signer are ahead too.
	for _, ahead := range []time.Duration{0, 10 * day} {
		t.Run(ahead.String(), func(t *testing.T) {
			t.Parallel()
			ownerURL, roleURL := restricted(t)
			owner := connect(t, ownerURL)
			at := func(offset time.Duration) func(*server.Config) {
				return func(c *server.Config) { c.Now = func() time.Time { return time.Now().Add(offset) } }
			}
			s := servertest.Start(t, on(roleURL), at(ahead), func(c *server.Config) { c.Limits.Leeway = 0 })
			acme := s.Admin.Pin("acme")
			signAt := func(offset time.Duration) *attest.Chain {
				return sign(t, acme, attest.Statement{CreatedAt: time.Now().Add(offset), Lifetime: time.Hour})
			}
			want := func(replica *servertest.Server, chain *attest.Chain, reason api.Reason) {
				t.Helper()
				if got := replica.Admin.Verify(chain, "text").Reason; got != reason {
					t.Fatalf("got %q, want %q", got, reason)
				}
			}
			spent := signAt(ahead)
			want(s, spent, "")

			// With a floor that is not ahead, the command sets no fence.
			verifierd(t, 0, "reset-clock", "--database-url", ownerURL)
			want(s, signAt(ahead), "")

			must.Get(owner.Exec(t.Context(), "UPDATE replay_bounds SET pruned_before = now() + '30 days'; DELETE FROM replay_claims"))
			var warnings logBuffer
			s.Another(at(0), warnings.attach).Close()
			wantText(t, warnings.String(), "prune floor is in the future", "reset-clock")
			want(s, signAt(ahead), api.Expired)

			wantText(t, verifierd(t, 2, "reset-clock", "--database-url", roleURL), "permission denied")
			wantText(t, verifierd(t, 0, "reset-clock", "--database-url", ownerURL), "has been lowered")
			want(s, spent, api.PredatesRestore)
			pastFence := ahead + 2*clock.Tolerance
			want(s.Another(at(pastFence)), signAt(pastFence), "")
			wantCleanAudit(t, owner, audit.Options{})
		})
	}
}
