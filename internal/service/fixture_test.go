package service_test

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/faulttest"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

const accepted api.Reason = ""

// A site is a replica with one deployer and one consumer.
type site struct {
	*servertest.Server
	*Issuer
	t       *testing.T
	acme    *Key
	billing *servertest.Caller
	db      *pgxpool.Pool
}

func newSite(t *testing.T, edits ...func(*server.Config)) *site {
	t.Helper()
	s := &site{Server: servertest.Start(t, edits...), Issuer: New(1, time.Now()), t: t}
	s.acme, s.billing = s.pin("acme"), s.Admin.Enrol("billing", api.RoleConsumer)
	var err error
	if s.db, err = postgres.Connect(t.Context(), s.Config.DatabaseURL, 4); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.db.Close)
	return s
}

func at(address string) func(*server.Config) {
	return func(config *server.Config) { config.DatabaseURL = faulttest.URL(address) }
}

func (s *site) pin(deployer string) *Key {
	s.t.Helper()
	key := s.NewKey(deployer)
	s.Admin.Do("POST", "/admin/keys", Object{"deployer": deployer, "public_key": key.PublicKey}).Want(201)
	return key
}

func (s *site) sign(parent *Receipt, edits ...Edit) *Receipt {
	return s.Sign(s.acme, parent, receipt.LinkedList, edits...)
}

func (s *site) under(key *Key) Object { return s.Sign(key, nil, receipt.LinkedList).Request() }

func revoke(admin *servertest.Caller, key *Key) *servertest.Reply {
	return admin.Do("POST", "/admin/keys/"+key.KeyID.String()+"/revoke", Object{"reason": "leaked"})
}

// meanwhile starts a call, and returns a way to wait for its reply.
func meanwhile(call func() *servertest.Reply) (await func() *servertest.Reply) {
	replies := make(chan *servertest.Reply, 1)
	go func() {
		defer close(replies)
		replies <- call()
	}()
	return func() *servertest.Reply { return <-replies }
}

func verifying(caller *servertest.Caller, request Object) (await func() *servertest.Reply) {
	return meanwhile(func() *servertest.Reply { return caller.Do("POST", "/verify", request) })
}

// served repeats a call for as long as it gets 503, as a client would.
func (s *site) served(caller *servertest.Caller, method, path string, body any) (reply *servertest.Reply) {
	s.t.Helper()
	faulttest.Await(s.t, "an answer to "+path, func() bool {
		reply = caller.Do(method, path, body)
		return reply.Status != 503
	})
	return reply
}

func (s *site) want(want api.Reason, reply *servertest.Reply) api.Verdict {
	s.t.Helper()
	verdict := servertest.Decode[api.Verdict](reply, 200, 422)
	if verdict.Reason != want {
		s.t.Fatalf("got %q (%s), want %q", verdict.Reason, verdict.Detail, want)
	}
	return verdict
}

func (s *site) verdictsOf(batch *servertest.Reply) (verdicts []api.Verdict) {
	s.t.Helper()
	for line := range bytes.Lines(batch.Want(200).Body) {
		var verdict api.Verdict
		if err := json.Unmarshal(line, &verdict, json.RejectUnknownMembers(true)); err != nil {
			s.t.Fatalf("a line has no verdict: %s", line)
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts
}

func (s *site) exec(sql string) {
	s.t.Helper()
	if _, err := s.db.Exec(s.t.Context(), sql); err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) count(rows string) (count int) {
	s.t.Helper()
	if err := s.db.QueryRow(s.t.Context(), "SELECT count(*) FROM "+rows).Scan(&count); err != nil {
		s.t.Fatal(err)
	}
	return count
}

// What a backend can be waiting for.
const (
	paused      = "PgSleep"
	theRegistry = "advisory"
	anotherRow  = "transactionid"
)

func (s *site) awaitWaiting(backends int, event string) {
	s.t.Helper()
	faulttest.Await(s.t, "backends in "+event, func() bool {
		return s.count("pg_stat_activity WHERE datname = current_database() AND wait_event = '"+event+"'") >= backends
	})
}

// pauseInserts holds each transaction that is about to insert into the table.
// It polls, because a wait for a lock would run into the service's timeouts.
func (s *site) pauseInserts(table string) (resume func()) {
	s.t.Helper()
	s.exec(fmt.Sprintf(`
		CREATE TABLE IF NOT EXISTS pauses (name text);
		CREATE OR REPLACE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			WHILE EXISTS (SELECT FROM pauses WHERE name = TG_TABLE_NAME) LOOP PERFORM pg_sleep(0.01); END LOOP;
			RETURN NULL;
		END $$;
		CREATE OR REPLACE TRIGGER pause BEFORE INSERT ON %[1]s EXECUTE FUNCTION pause();
		INSERT INTO pauses VALUES ('%[1]s')`, table))
	return func() { s.exec("DELETE FROM pauses") }
}
