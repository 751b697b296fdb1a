package service_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/faulttest"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestAVerdictThatWaitedForARevocationSeesIt(t *testing.T) {
	for _, isolation := range []string{"read%20committed", "repeatable%20read", "serializable"} {
		t.Run(isolation, func(t *testing.T) {
			s := newSite(t)
			other := s.billing.At(s.Another(func(config *server.Config) {
				config.DatabaseURL += "&default_transaction_isolation=" + isolation
			}).URL)
			s.want(accepted, other.Do("POST", "/verify", s.under(s.acme)))

			resume := s.pauseInserts("registry_events")
			revocation := meanwhile(func() *servertest.Reply { return revoke(s.Admin, s.acme) })
			s.awaitWaiting(1, paused)
			verdict := verifying(other, s.under(s.acme))
			s.awaitWaiting(1, theRegistry)
			resume()
			revocation().Want(200)
			s.want(api.KeyRevoked, verdict())
		})
	}
}

func TestARevocationWaitsForAnAcceptInFlight(t *testing.T) {
	s := newSite(t)
	other := s.billing.At(s.Another().URL)
	resume := s.pauseInserts("verdicts")
	verdict := verifying(other, s.under(s.acme))
	s.awaitWaiting(1, paused)
	revocation := meanwhile(func() *servertest.Reply { return revoke(s.Admin, s.acme) })
	s.awaitWaiting(1, theRegistry)
	resume()
	revocation().Want(200)
	if s.count("verdicts") != 1 {
		t.Error("the revocation returned before the accept was stored")
	}
	s.want(accepted, verdict())
}

func TestTheLoserOfARaceSeesWhatTheWinnerHadNotYetCommitted(t *testing.T) {
	s := newSite(t)
	other := s.billing.At(s.Another().URL)
	leaf, parent, nonce := s.sign(nil), s.sign(nil, Set("max_children", 1)), Set("nonce", s.sign(nil).Payload["nonce"])
	for reason, rivals := range map[api.Reason][2]*Receipt{
		api.NonceReplayed:     {leaf, leaf},
		api.FanoutExceeded:    {s.sign(parent), s.sign(parent)},
		api.NonceConflict:     {s.sign(nil, nonce), s.sign(nil, nonce)},
		api.SegmentOutOfOrder: {s.sign(nil, Segment("chat", nil, false)), s.sign(nil, Segment("chat", nil, false))},
	} {
		scope := Object{"expect.binding_scope": rivals[0].Payload["binding_scope"]}
		resume := s.pauseInserts("verdicts")
		winner := verifying(s.billing, rivals[0].Request(scope))
		s.awaitWaiting(1, paused)
		loser := verifying(other, rivals[1].Request(scope))
		s.awaitWaiting(1, anotherRow)
		resume()
		s.want(accepted, winner())
		s.want(reason, loser())
	}
}

func TestALongChainTakesNoLockForEachNonce(t *testing.T) {
	s := newSite(t)
	const length = 200
	var leaf *Receipt
	for range length {
		leaf = s.sign(leaf, Set("max_children", 1))
	}
	resume := s.pauseInserts("verdicts")
	verdict := verifying(s.billing, leaf.Request())
	s.awaitWaiting(1, paused)
	locks := s.count("pg_locks WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())")
	resume()
	if s.want(accepted, verdict()); locks >= length/2 {
		t.Errorf("%d receipts took %d locks in shared memory", length, locks)
	}
}

func TestBatchesInOppositeOrderDoNotDeadlock(t *testing.T) {
	for table, limit := range map[string]any{"replay_claims": nil, "replay_positions": 1} {
		t.Run(table, func(t *testing.T) {
			s := newSite(t)
			other := s.billing.At(s.Another().URL)
			var lines [][]byte
			for range 8 {
				lines = append(lines, JSON(s.sign(s.sign(nil, Set("max_children", limit))).Request()))
			}
			// The two start together and go slowly, so that in the order given they would meet halfway.
			s.exec(`CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.01); RETURN NEW; END $$;
				CREATE TRIGGER dawdle BEFORE INSERT ON ` + table + ` FOR EACH ROW EXECUTE FUNCTION dawdle()`)
			resume := s.pauseInserts(table)
			var batches []func() *servertest.Reply
			for _, caller := range []*servertest.Caller{s.billing, other} {
				body := bytes.Join(lines, []byte("\n"))
				batches = append(batches, meanwhile(func() *servertest.Reply { return caller.Do("POST", "/verify/batch", body) }))
				slices.Reverse(lines)
			}
			s.awaitWaiting(2, paused)
			resume()
			forward, backward := s.verdictsOf(batches[0]()), s.verdictsOf(batches[1]())
			slices.Reverse(backward)
			for i := range lines {
				if forward[i].Accepted == backward[i].Accepted {
					t.Errorf("line %d got %q and %q, want one accept", i, forward[i].Reason, backward[i].Reason)
				}
			}
		})
	}
}

func TestAJobThatTheDatabaseRefusesFailsAloneAndSpendsNothing(t *testing.T) {
	s := newSite(t)
	unlucky := s.Admin.Enrol("unlucky", api.RoleConsumer)
	s.exec("ALTER TABLE verdicts ADD CONSTRAINT refusal CHECK (consumer <> 'unlucky')")

	// With a commit in flight, the next requests go in one group.
	resume := s.pauseInserts("verdicts")
	neighbours := []func() *servertest.Reply{verifying(s.billing, s.under(s.acme))}
	s.awaitWaiting(1, paused)
	request := s.under(s.acme)
	refused := verifying(unlucky, request)
	for range 4 {
		neighbours = append(neighbours, verifying(s.billing, s.under(s.acme)))
	}
	faulttest.Await(t, "a group", func() bool { return s.API.Service.Queued() == 5 })
	resume()
	for _, neighbour := range neighbours {
		s.want(accepted, neighbour())
	}
	refused().Want(500)

	s.exec("ALTER TABLE verdicts DROP CONSTRAINT refusal")
	s.want(accepted, unlucky.Do("POST", "/verify", request))
}
