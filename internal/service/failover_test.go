package service_test

import (
	"bytes"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/datadir"
	restore "github.com/verifierd/verifierd/internal/ops/backup"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/faulttest"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/internal/translog"
)

func TestAnswersSurviveACrashThoughTheDefaultIsAsynchronousCommit(t *testing.T) {
	t.Parallel()
	database := faulttest.StartPostgres(t, "synchronous_commit = off", "wal_writer_delay = 10s")
	s := newSite(t, at(database.Address))
	leaked, request := s.pin("bolt"), s.under(s.acme)
	verdict := s.want(accepted, s.billing.Do("POST", "/verify", request))
	revoke(s.Admin, leaked).Want(200)
	s.Close() // it would write the revocation again
	database.Kill()
	database.Start()

	billing := s.billing.At(s.Another().URL)
	billing.Do("GET", "/verdicts/"+verdict.ID.String(), nil).Want(200)
	s.want(api.NonceReplayed, billing.Do("POST", "/verify", request))
	s.want(api.KeyRevoked, billing.Do("POST", "/verify", s.under(leaked)))
}

// Such a commit is visible on the primary, and PostgreSQL calls it a success.
func TestACommitCancelledWhileItWaitsForTheStandbyIsNotAnsweredUntilItIsThere(t *testing.T) {
	t.Parallel()
	primary := faulttest.StartPostgres(t, "client_min_messages = error")
	replication := faulttest.NewWire(t, primary.Address)
	standby := primary.Standby(replication.Address)
	primary.Synchronise()
	s := newSite(t, at(primary.Address))
	leaked, request := s.pin("bolt"), With(s.under(s.acme), "idempotency_key", "order-1")
	calls := []func() *servertest.Reply{
		func() *servertest.Reply { return s.billing.Do("POST", "/verify", request) },
		func() *servertest.Reply { return revoke(s.Admin, leaked) },
	}

	repair := replication.Cut()
	for _, call := range calls {
		for range 2 { // the second time, its work is already done
			var reply *servertest.Reply
			answered := make(chan *servertest.Reply, 1)
			go func() { answered <- call() }()
			faulttest.Await(t, "an answer", func() bool {
				select {
				case reply = <-answered:
				default:
					primary.CancelWaits()
				}
				return reply != nil
			})
			reply.Want(503)
		}
	}
	if s.count("verdicts") != 1 || s.count("registry_events WHERE position('leaked' IN event) > 0") != 1 {
		t.Fatal("the cancelled commits are not visible on the primary")
	}

	repair()
	verdict := s.want(accepted, calls[0]())
	calls[1]().Want(200)
	primary.Kill()
	standby.Promote()
	billing := s.billing.At(s.Another(at(standby.Address)).URL)
	billing.Do("GET", "/verdicts/"+verdict.ID.String(), nil).Want(200)
	s.want(api.KeyRevoked, billing.Do("POST", "/verify", s.under(leaked)))
}

func TestAfterARollbackAReplicaRepeatsWhatWasLostAndSeesAnEpochComeRound(t *testing.T) {
	for _, path := range []string{"/verify", "/inspect"} { // one learns of it in its commit, and one by reading
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			primary := faulttest.StartPostgres(t)
			wire := faulttest.NewWire(t, primary.Address)
			s := newSite(t, at(wire.Address))
			leaked, doubted := s.pin("bolt"), s.pin("core")
			token := servertest.Decode[api.NewToken](s.Admin.Do("POST", "/admin/tokens", Object{"name": "gone", "role": "consumer"}), 201)
			backup := primary.Standby(primary.Address)
			backup.Promote()

			neverPinned := s.pin("dart")
			revoke(s.Admin, neverPinned).Want(200)
			s.Admin.Do("PATCH", "/admin/deployers/core", Object{"suspended": true}).Want(200)
			s.Admin.Do("DELETE", "/admin/tokens/"+token.ID.String(), nil).Want(204)
			revoke(s.Admin, leaked).Want(200)

			// On the backup, other changes bring the registry to the same version.
			fresh := s.Another(at(backup.Address), func(c *server.Config) {
				c.LogKeyFile, c.DataDir = c.DataDir.Path(datadir.LogKey), datadir.Dir(t.TempDir())
			})
			revoke(fresh.Admin, s.acme).Want(200)
			for fresh.API.Registry.Cached().Version < s.API.Registry.Cached().Version {
				fresh.Admin.Enrol("filler", api.RoleConsumer)
			}
			wire.Redirect(backup.Address)

			faulttest.Await(t, "the replica to stop", func() bool {
				return bytes.Contains(s.billing.Do("POST", path, s.under(leaked)).Want(503).Body, []byte("verifierd restored"))
			})
			// The redirect cut the pool's connections, and it only checks those that have been idle for a second.
			s.db.Reset()
			// A new data directory has no journal, so only the replica can have brought back what was lost.
			if _, err := restore.Fence(t.Context(), translog.Config{
				Pool: s.db, KeyFile: s.Config.DataDir.Path(datadir.LogKey), DataDir: datadir.Dir(t.TempDir()), Log: s.Config.Log,
			}); err != nil {
				t.Fatal(err)
			}
			restarted := s.Another()
			recovered, err := restarted.API.Registry.RecoverAdmin(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			(&servertest.Caller{T: t, URL: restarted.URL, Token: recovered.Secret}).ConfirmRestore()
			billing := s.billing.At(restarted.URL)
			for key, want := range map[*Key]api.Reason{
				s.acme: api.KeyRevoked, leaked: api.KeyRevoked, neverPinned: api.KeyRevoked, doubted: api.DeployerSuspended,
			} {
				s.want(want, billing.Do("POST", "/verify", s.under(key)))
			}
			(&servertest.Caller{T: t, URL: restarted.URL, Token: token.Secret}).Do("POST", "/verify", s.under(doubted)).Want(401)

			// What was repeated once can be lifted for good.
			restarted.Admin.Do("PATCH", "/admin/deployers/core", Object{"suspended": false}).Want(200)
			s.billing.Do("POST", path, s.under(doubted)).Want(503)
			if report := servertest.Decode[api.Report](billing.Do("POST", "/inspect", s.under(doubted)), 200); !report.Valid {
				t.Errorf("after the suspension was lifted, its key got %q", report.Reason)
			}
		})
	}
}
