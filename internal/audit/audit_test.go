package audit_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/audit"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/ledgertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/internal/translog"
	"github.com/verifierd/verifierd/internal/verify"
)

func TestMain(m *testing.M) { os.Exit(binarytest.Main(m, pgtest.Main)) }

// readOnly connects as an auditor might: through a pooler, and unable to write.
func readOnly(t testing.TB, url string) *pgxpool.Pool {
	pool := must.Get(postgres.Connect(t.Context(), url+"&default_transaction_read_only=on&default_query_exec_mode=exec", 4))
	t.Cleanup(pool.Close)
	return pool
}

// A world has an accept under a parent that allows one child, a rejection, and a revoked key.
type world struct {
	*testing.T
	*servertest.Server
	acme, stolen       *attest.Signer
	parent, child      *attest.Chain
	accepted, rejected uuid.UUID
	options            audit.Options
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, Server: servertest.Start(t, func(c *server.Config) { c.Log = slog.New(slog.DiscardHandler) })}
	w.acme, w.stolen = w.Admin.Pin("acme"), w.Admin.Pin("globex")
	w.parent = w.sign(w.acme, attest.Statement{MaxChildren: new(int64(1))})
	w.child = w.sign(w.acme, attest.Statement{Parent: w.parent})
	w.accepted = w.accept(w.child)
	w.rejected = w.Admin.Verify(w.child, "other").ID
	w.accept(w.sign(w.stolen, attest.Statement{}))
	w.Admin.Do("POST", "/admin/keys/"+w.stolen.KeyID().String()+"/revoke", api.RevokeKey{Reason: "stolen"}).Want(http.StatusOK)
	w.await(7)
	return w
}

func (w *world) sign(signer *attest.Signer, statement attest.Statement) *attest.Chain {
	statement.System, statement.Output = "agent", []byte("text")
	return must.Get(signer.Sign(w.Context(), statement))
}

func (w *world) accept(chain *attest.Chain) uuid.UUID {
	w.Helper()
	verdict := w.Admin.Verify(chain, "text")
	if !verdict.Accepted {
		w.Fatal(verdict.Detail)
	}
	return verdict.ID
}

// await returns the first checkpoint of at least this size.
func (w *world) await(size int64) string {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if checkpoint, head, _ := w.API.Translog.Key.Newest(w.Context(), w.API.Reads); head.N >= size {
			return checkpoint
		}
	}
	w.Fatalf("the log did not reach %d leaves", size)
	return ""
}

// tamper runs statements as a superuser who has lifted the triggers.
func (w *world) tamper(sql string) {
	sql = strings.NewReplacer("$accepted", "'"+w.accepted.String()+"'", "$rejected", "'"+w.rejected.String()+"'").Replace(sql)
	must.Get(w.API.Reads.Exec(w.Context(), "SET LOCAL session_replication_role = replica; "+sql))
}

// tamperUnpacked first gives the verdicts the columns that older releases wrote, which SQL can edit.
func (w *world) tamperUnpacked(sql string) {
	ledgertest.UnpackAll(w.Context(), w.API.Reads)
	w.tamper(sql)
}

// acceptLong accepts a chain that is long enough to keep its ancestors in a part.
func (w *world) acceptLong() uuid.UUID {
	var chain *attest.Chain
	for range 10 {
		chain = w.sign(w.acme, attest.Statement{Parent: chain})
	}
	return w.accept(chain)
}

func replacing(column, from, to string) string {
	return column + " = convert_to(replace(convert_from(" + column + ", 'UTF8'), '" + from + "', '" + to + "'), 'UTF8')"
}

// forge stores an accept that no replica gave, with a leaf for the sequencer to sign.
func (w *world) forge(chain *attest.Chain, output string, version int64) uuid.UUID {
	now, id := new(ledger.Clock).Next()
	result := verify.Result{Valid: true, Consents: []api.Consent{api.ConsentRoot}}
	verdict := api.Verdict{ID: id, Accepted: true, Consumer: "admin", DecidedAt: now, Chain: result.Report(chain.Bundle()).Chain}
	row := must.Get(ledger.Encode(&verdict, ledger.Inputs{
		Outputs: []verify.Output{verify.OutputOf(0, []byte(output))}, LeewaySeconds: 60, MaxLifetimeSeconds: 1e7, RegistryVersion: version,
		FactsSHA256: verify.FactsFor(&verify.Request{Bundle: chain.Bundle()}, must.Get(w.API.Registry.Fresh(w.Context())).At(version)).Digest(),
	}, chain.Bundle(), &result))
	must.Do(postgres.Transact(w.Context(), w.API.Reads, func(tx *postgres.Tx) error {
		slot := translog.NextSlot(tx)
		must.Do(tx.Flush(w.Context()))
		ledger.Append(tx, w.API.Registry.Cached().RowKeys().Current(), []*ledger.Verdict{&row}, nil)
		slot.Enqueue(w.API.Registry.Cached().RowKeys().Current(), []translog.Leaf{translog.VerdictLeaf(id, row.Answer, row.Inputs)})
		return nil
	}))
	return id
}

func (w *world) drop(before time.Time) {
	must.Do(w.API.Registry.Announce(w.Context(), func(*postgres.Tx) (*api.Event, error) {
		return w.API.Translog.DropEvent(w.Context(), w.API.Reads, before)
	}))
	w.await(8)
}

func (w *world) audit() *audit.Report {
	return must.Get(audit.Run(w.Context(), readOnly(w, w.Config.DatabaseURL), w.options))
}

func TestAnHonestDatabaseIsClean(t *testing.T) {
	w := newWorld(t)
	var done, total int64
	w.options = audit.Options{Key: w.API.Translog.Key, Since: w.await(7), Progress: func(d, t int64) { done, total = d, t }}
	// Another consumer's accept of the same child is neither a replay nor a second child.
	if verdict := w.Admin.Enrol("billing", api.RoleConsumer).Verify(w.child, "text"); !verdict.Accepted {
		t.Fatal(verdict.Detail)
	}
	w.Admin.Verify(w.child, "text")
	r := w.audit()
	if !r.Clean || r.Verdicts != 5 || r.Accepted != 3 || r.Events != 5 || r.Signed+r.Pending != 10 || done != 5 || total != 5 {
		t.Errorf("got %+v after %d of %d", r, done, total)
	}
}

func TestDroppedEvidenceIsExcusedOnlyAsFarAsTheLogSays(t *testing.T) {
	w := newWorld(t)
	w.drop(ledger.TimeOf(w.rejected))
	w.tamper("DELETE FROM verdicts WHERE id = $accepted")
	if r := w.audit(); !r.Clean || r.Dropped != 1 {
		t.Errorf("got %+v", r)
	}
	w.tamper("DELETE FROM verdicts WHERE id = $rejected")
	if r := w.audit(); len(r.Findings) != 1 || r.Findings[0].Verdict != w.rejected {
		t.Errorf("got %+v", r)
	}
}

func TestTheAuditNamesEachTampering(t *testing.T) {
	const revocation = "position('key_revoked' IN event) > 0"
	type kinds = []audit.Kind
	for name, c := range map[string]struct {
		// tamper returns what a finding must name: a verdict's id, or words of its detail.
		tamper func(w *world) any
		want   kinds
	}{
		"a flipped verdict": {func(w *world) any {
			w.tamperUnpacked("UPDATE verdicts SET " + replacing("answer", `"accepted":false`, `"accepted":true`))
			return w.rejected
		}, kinds{audit.VerdictChanged}},
		"changed inputs": {func(w *world) any {
			w.tamperUnpacked("UPDATE verdicts SET " + replacing("inputs", `"leeway_seconds":60`, `"leeway_seconds":61`) + " WHERE id = $accepted")
			return "inputs"
		}, kinds{audit.VerdictChanged}},
		"a deleted verdict": {func(w *world) any {
			w.tamper("DELETE FROM verdicts WHERE id = $accepted")
			return w.accepted
		}, kinds{audit.VerdictMissing}},
		"a deletion under a drop that reaches into the future": {func(w *world) any {
			w.drop(time.Now().Add(time.Hour))
			w.tamper("DELETE FROM verdicts WHERE id = $accepted")
			return w.accepted
		}, kinds{audit.VerdictMissing}},
		"a deletion under a drop that was written without the log's key": {func(w *world) any {
			must.Do(w.API.Registry.Note(w.Context(), registry.Service, api.EvidenceDroppedAction, time.Now().Format(time.RFC3339Nano), nil))
			w.await(8)
			w.tamper("DELETE FROM verdicts WHERE id = $accepted")
			return w.accepted
		}, kinds{audit.EventChanged, audit.VerdictMissing}},
		"an altered receipt": {func(w *world) any {
			altered := strings.Replace(string(w.child.Bundle().AppendJSON(nil)), `"agent"`, `"other"`, 1)
			w.tamperUnpacked(fmt.Sprintf(`UPDATE verdicts SET bundle = decode('%x', 'hex') WHERE id = $accepted`, ledgertest.Unversioned([]byte(altered))))
			return w.accepted
		}, kinds{audit.ReceiptsChanged}},
		"receipts that are not JSON": {func(w *world) any {
			w.tamperUnpacked(fmt.Sprintf(`UPDATE verdicts SET bundle = decode('%x', 'hex') WHERE id = $accepted`, ledgertest.Unversioned([]byte("x"))))
			return w.accepted
		}, kinds{audit.ReceiptsChanged}},
		"a packed verdict swapped for another": {func(w *world) any {
			w.tamper("UPDATE verdicts SET packed = (SELECT packed FROM verdicts WHERE id = $accepted) WHERE id = $rejected")
			return w.rejected
		}, kinds{audit.VerdictChanged}},
		"a packed verdict cut short": {func(w *world) any {
			w.tamper("UPDATE verdicts SET packed = substring(packed FOR 300) WHERE id = $accepted")
			return w.accepted
		}, kinds{audit.VerdictChanged}},
		"shared ancestors deleted": {func(w *world) any {
			id := w.acceptLong()
			w.tamper("DELETE FROM parts")
			return id
		}, kinds{audit.VerdictMissing}},
		"shared ancestors changed": {func(w *world) any {
			id := w.acceptLong()
			w.tamper("ALTER TABLE parts DROP CONSTRAINT parts_check; UPDATE parts SET packed = set_byte(packed, 100, 255 - get_byte(packed, 100))")
			return id
		}, kinds{audit.VerdictChanged}},
		"a verdict in no leaf": {func(w *world) any {
			w.tamper("INSERT INTO verdicts (id, consumer, packed) SELECT '" + uuid.Max.String() + "', consumer, packed FROM verdicts LIMIT 1")
			return uuid.Max
		}, kinds{audit.VerdictUnlogged}},
		"a changed consumer column": {func(w *world) any {
			w.tamper("UPDATE verdicts SET consumer = 'other' WHERE id = $accepted")
			return w.accepted
		}, kinds{audit.ConsumerChanged}},
		"the last revocation removed": {func(w *world) any {
			w.tamper("DELETE FROM registry_events WHERE " + revocation)
			return "key_revoked " + w.stolen.KeyID().String()
		}, kinds{audit.EventMissing}},
		"an earlier revocation removed": {func(w *world) any {
			w.Admin.Pin("initech")
			w.tamper("DELETE FROM registry_events WHERE " + revocation)
			return "key_revoked " + w.stolen.KeyID().String()
		}, kinds{audit.EventMissing}},
		"a revocation rewritten": {func(w *world) any {
			w.tamper("UPDATE registry_events SET " + replacing("event", `"revoked"`, `"active"`))
			return "key_revoked"
		}, kinds{audit.EventChanged}},
		"an event in no leaf": {func(w *world) any {
			w.tamper("INSERT INTO registry_events VALUES (5, gen_random_uuid(), 'x')")
			return "event 5"
		}, kinds{audit.EventUnlogged}},
		"a key accepted once its revocation was removed": {func(w *world) any {
			w.tamper("DELETE FROM registry_events WHERE " + revocation)
			w.Server = w.Another() // the first replica remembers the revocation
			return w.accept(w.sign(w.stolen, attest.Statement{}))
		}, kinds{audit.AcceptedAfterRevocation, audit.EventMissing}},
		"a key accepted under a stale registry": {func(w *world) any {
			return w.forge(w.sign(w.stolen, attest.Statement{}), "text", 3)
		}, kinds{audit.AcceptedAfterRevocation, audit.VerdictWrong}},
		"a wrong accept that is in the log": {func(w *world) any {
			w.forge(w.sign(w.acme, attest.Statement{}), "other", 4)
			return "again gives a rejection for output_mismatch"
		}, kinds{audit.VerdictWrong}},
		"a leaf accepted twice": {func(w *world) any {
			w.tamper("DELETE FROM replay_claims; DELETE FROM replay_positions")
			return w.accept(w.child)
		}, kinds{audit.AcceptedTwice}},
		"a fan-out limit passed": {func(w *world) any {
			w.tamper("DELETE FROM replay_positions")
			w.accept(w.sign(w.acme, attest.Statement{Parent: w.parent}))
			return w.accepted.String()
		}, kinds{audit.FanoutExceeded}},
		"a leaf logged twice": {func(w *world) any {
			w.tamperUnpacked(`INSERT INTO log_queue (leaves) SELECT convert_to(format(E'verifierd verdict v1\n%s\n%s\n%s\n', id,
				encode(sha256(answer), 'hex'), encode(sha256(inputs), 'hex')), 'UTF8') FROM verdicts WHERE id = $rejected`)
			return w.rejected
		}, kinds{audit.TreeDamaged}},
		"a bad checkpoint signature": {func(w *world) any {
			w.tamper("UPDATE log_checkpoints SET note = overlay(note PLACING 'AAAAAAAA' FROM length(note) - 20) WHERE size = 7")
			return "signature does not verify"
		}, kinds{audit.CheckpointInvalid}},
		"an old checkpoint under a later size": {func(w *world) any {
			w.tamper("INSERT INTO log_checkpoints (size, note) SELECT 1000000, note FROM log_checkpoints WHERE size = 0")
			return "not stored under their size"
		}, kinds{audit.CheckpointInvalid}},
		"a verdict flipped along with its leaf": {func(w *world) any {
			w.tamperUnpacked(`UPDATE log_batches SET leaves = decode(replace(encode(leaves, 'escape'), encode(sha256(answer), 'hex'),
				encode(sha256(answer || ' '), 'hex')), 'escape') FROM verdicts WHERE id = $rejected;
				UPDATE verdicts SET answer = answer || ' ' WHERE id = $rejected`)
			return "not those that their checkpoint signs"
		}, kinds{audit.TreeDamaged}},
		"leaves hidden from proofs": {func(w *world) any {
			w.tamper("UPDATE log_batches SET max_id = NULL")
			return "bounds"
		}, kinds{audit.TreeDamaged}},
		"everything rolled back": {func(w *world) any {
			w.options.Since = w.await(7)
			w.tamper("TRUNCATE verdicts, registry_events, log_batches; DELETE FROM log_checkpoints WHERE size > 0")
			return "rolled back"
		}, kinds{audit.LogForked}},
		"another history, signed by the same key": {func(w *world) any {
			w.options.Since = w.await(7)
			w.Close() // it would notice, and stop the next
			w.API.Reads = must.Get(postgres.Connect(w.Context(), w.Config.DatabaseURL, 1))
			defer w.API.Reads.Close()
			w.tamper("TRUNCATE verdicts, registry_events, log_batches; DELETE FROM log_checkpoints WHERE size > 0")
			forgetful := w.Another(func(c *server.Config) {
				c.LogKeyFile, c.DataDir = c.DataDir.Path(datadir.LogKey), datadir.Dir(w.TempDir())
			})
			w.Server = forgetful
			for range 7 {
				forgetful.Admin.Pin("acme")
			}
			w.await(8)
			return "not those of the checkpoint that was kept"
		}, kinds{audit.LogForked}},
		"another key": {func(w *world) any {
			w.options.Key = servertest.Start(w).API.Translog.Key
			return "another log key"
		}, kinds{audit.CheckpointInvalid, audit.LogForked}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			named := c.tamper(w)
			report := w.audit()
			var got kinds
			isNamed := false
			for _, f := range report.Findings {
				got = append(got, f.Kind)
				words, _ := named.(string)
				isNamed = isNamed || f.Verdict == named || words != "" && strings.Contains(f.Verdict.String()+f.Detail, words)
			}
			if report.Clean || !isNamed || !slices.Equal(slices.Compact(got), c.want) {
				t.Errorf("want %v naming %v, got %+v", c.want, named, report.Findings)
			}
		})
	}
}
