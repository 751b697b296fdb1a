package service_test

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/testkit/faulttest"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
)

func TestAReplicaThatIsCutOffWithTheLockNeitherBlocksARevocationNorCommits(t *testing.T) {
	for name, lastWords := range map[string]func(*pgconn.PgConn) error{
		"idle": func(*pgconn.PgConn) error { return nil },
		// A whole message stops the idle timeout, and only the Sync that never comes would start it again.
		"in mid-message": func(conn *pgconn.PgConn) error {
			conn.Frontend().SendParse(&pgproto3.Parse{Query: "SELECT 1"})
			flushErr := conn.Frontend().Flush()
			_, err := conn.Conn().Write([]byte("B\x00\x00"))
			return errors.Join(flushErr, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			err := postgres.Transact(t.Context(), s.db, func(tx *postgres.Tx) error {
				_, holdErr := s.API.Registry.Hold(tx)(t.Context())
				db, err := tx.Querier(t.Context())
				if err := errors.Join(holdErr, err, lastWords(db.(*pgxpool.Conn).Conn().PgConn())); err != nil {
					t.Fatal(err)
				}
				revoke(s.Admin, s.acme).Want(200)
				s.want(api.KeyRevoked, s.billing.Do("POST", "/verify", s.under(s.acme)))
				return nil
			})
			if err == nil {
				t.Error("a transaction that held the registry from before the revocation committed after it")
			}
		})
	}
}

func TestARetrySettlesACommitThatLandedButWasReportedFailed(t *testing.T) {
	t.Parallel()
	wire := faulttest.NewWire(t, faulttest.StartPostgres(t).Address)
	s := newSite(t, at(wire.Address))
	leaf := s.sign(nil)
	request := leaf.Request(Object{"idempotency_key": "order-1"})

	repair := wire.LoseCommits()
	s.billing.Do("POST", "/verify", request).Want(503)
	if repair(); s.count("verdicts") != 1 {
		t.Fatal("the commit did not land")
	}
	verdict := s.want(accepted, s.served(s.billing, "POST", "/verify", request))
	if s.count("verdicts") != 1 || s.count("verdicts WHERE id = '"+verdict.ID.String()+"'") != 1 {
		t.Error("the retry did not get the first verdict")
	}
	s.want(api.NonceReplayed, s.billing.Do("POST", "/verify", leaf.Request()))
}
