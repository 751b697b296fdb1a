package service_test

import (
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/postgres"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
)

// tamper runs a statement that must change a row, past the triggers that keep the ledger append-only.
func (s *site) tamper(sql string, args ...any) {
	s.t.Helper()
	changed := 0
	err := postgres.Transact(s.t.Context(), s.db, func(tx *postgres.Tx) error {
		tx.Queue("SET LOCAL session_replication_role = replica")
		db, err := tx.Querier(s.t.Context())
		if err != nil {
			return err
		}
		tag, err := db.Exec(s.t.Context(), sql, args...)
		changed = int(tag.RowsAffected())
		return err
	})
	if err != nil || changed == 0 {
		s.t.Fatalf("%d rows were changed: %v", changed, err)
	}
}

func TestARetryIsAnsweredOnlyWithTheAcceptOfItsOwnLeaf(t *testing.T) {
	s := newSite(t)
	request := s.sign(nil).Request(Object{"idempotency_key": "k"})
	named := s.want(accepted, s.billing.Do("POST", "/verify", request)).ID
	otherLeaf := s.want(accepted, s.billing.Do("POST", "/verify", s.sign(nil).Request()))
	rejection := s.want(api.NonceReplayed, s.billing.Do("POST", "/verify", With(request, "idempotency_key", "another")))
	request = With(request, "idempotency_key", "k")
	s.want(accepted, s.billing.Do("POST", "/verify", request))
	for _, wrong := range []api.Verdict{otherLeaf, rejection} {
		s.tamper("UPDATE replay_claims SET value = overlay(value PLACING $2::bytea FROM 1) WHERE substring(value FOR 16) = $1::bytea", named[:], wrong.ID[:])
		named = wrong.ID
		s.billing.Do("POST", "/verify", request).Want(500)
	}
}

func TestAVerdictIsNotServedWithAnothersReceiptsOrInputs(t *testing.T) {
	s := newSite(t)
	verdict := s.want(accepted, s.billing.Do("POST", "/verify", s.sign(nil).Request()))
	other := s.want(accepted, s.billing.Do("POST", "/verify", s.sign(nil).Request()))
	path := "/verdicts/" + verdict.ID.String()
	s.billing.Do("GET", path, nil).Want(200)
	s.tamper("UPDATE verdicts SET packed = (SELECT packed FROM verdicts WHERE id = $2) WHERE id = $1", postgres.UUID(verdict.ID), postgres.UUID(other.ID))
	s.billing.Do("GET", path, nil).Want(404)
	s.tamper("UPDATE verdicts SET mac = NULL WHERE id = $1", postgres.UUID(verdict.ID))
	s.billing.Do("GET", path, nil).Want(404)
}

func TestAHistoryIsNotReadFromAForgedVerdict(t *testing.T) {
	s := newSite(t)
	leaf := s.sign(nil)
	verdict := s.want(accepted, s.billing.Do("POST", "/verify", leaf.Request()))
	other := s.want(accepted, s.billing.Do("POST", "/verify", s.sign(leaf).Request()))
	path := "/receipts/" + leaf.ID + "/history"
	s.tamper("UPDATE verdicts SET consumer = 'forger' WHERE id = $1", postgres.UUID(verdict.ID))
	s.billing.Do("GET", path, nil).Want(200)
	s.tamper("UPDATE verdicts SET consumer = 'forger' WHERE id = $1", postgres.UUID(other.ID))
	s.billing.Do("GET", path, nil).Want(404)
}
