package audit_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/audit"
	"github.com/verifierd/verifierd/internal/audit/evidence"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/internal/translog"
)

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// A table lock holds the sequencer at one step, so that it dies just there:
// with leaves taken from the queue, or with a head committed and its checkpoint not stored.
func TestKillingTheSequencerUnderLoadLeavesNoGapDuplicateOrFork(t *testing.T) {
	for _, table := range []string{"log_batches", "log_checkpoints"} {
		t.Run(table, func(t *testing.T) {
			ctx, url, dir := t.Context(), pgtest.URL(t), t.TempDir()
			replicas := map[string]*binarytest.Server{}
			for _, name := range []string{"a", "b"} {
				replicas[name] = binarytest.Serve(t, dir, "--database-url", url+"&application_name="+name)
			}
			signer, doomed, pool := replicas["a"].Admin.Pin("acme"), replicas["a"].Admin.Pin("globex"), readOnly(t, url)
			var (
				answered sync.Map
				count    atomic.Int64
				load     sync.WaitGroup
			)
			loading, stop := context.WithCancel(ctx)
			defer load.Wait()
			defer stop()
			for _, replica := range replicas {
				c := must.Get(client.New(replica.URL, replica.Admin.Token))
				for _, signer := range []*attest.Signer{signer, doomed} {
					load.Go(func() {
						for loading.Err() == nil {
							chain := must.Get(signer.Sign(context.Background(), attest.Statement{System: "agent", Output: []byte("text")}))
							answer, err := c.Verify(loading, client.NewRequest(chain.Bundle(), []byte("text")))
							if err != nil {
								return
							}
							answered.Store(answer.ID, true)
							count.Add(1)
							time.Sleep(2 * time.Millisecond)
						}
					})
				}
			}
			flow := func() {
				from := count.Load()
				eventually(t, "verdicts flow", func() bool { return count.Load() > from+50 })
			}
			auditSince := func(checkpoint string) *audit.Report {
				report := must.Get(audit.Run(ctx, pool, audit.Options{Since: checkpoint}))
				if !report.Clean {
					t.Fatalf("%+v", report)
				}
				return report
			}
			flow()
			replicas["b"].Admin.Do("POST", "/admin/keys/"+doomed.KeyID().String()+"/revoke", api.RevokeKey{Reason: "stolen"}).Want(http.StatusOK)
			kept := auditSince("").Checkpoint

			blocker := must.Get(pgx.Connect(ctx, url))
			defer blocker.Close(ctx)
			must.Get(blocker.Exec(ctx, "BEGIN; LOCK "+table+" IN SHARE MODE"))
			var victim string
			eventually(t, "a sequencer is held", func() bool {
				return pool.QueryRow(ctx, `SELECT application_name FROM pg_stat_activity
					WHERE datname = current_database() AND wait_event = 'relation' AND application_name IN ('a', 'b')`).Scan(&victim) == nil
			})
			must.Do(replicas[victim].Process.Kill())
			_ = replicas[victim].Wait()
			// PostgreSQL would otherwise finish the statement that the dead replica had sent.
			must.Get(blocker.Exec(ctx, "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database() AND application_name = $1", victim))
			must.Get(blocker.Exec(ctx, "ROLLBACK"))
			delete(replicas, victim)
			flow()
			kept = auditSince(kept).Checkpoint
			stop()
			load.Wait()

			eventually(t, "all is signed", func() bool { return auditSince(kept).Pending == 0 })
			answered.Range(func(id, _ any) bool { // the audit has shown that every row has its one leaf
				var stored bool
				if must.Do(pool.QueryRow(ctx, "SELECT EXISTS (SELECT FROM verdicts WHERE id = $1::text::uuid)", id.(uuid.UUID).String()).Scan(&stored)); !stored {
					t.Errorf("verdict %s was answered, and is lost", id)
				}
				return true
			})
			var first uuid.UUID
			must.Do(pool.QueryRow(ctx, "SELECT id FROM verdicts ORDER BY id LIMIT 1").Scan(&first))
			for _, survivor := range replicas {
				file := survivor.Admin.Do("GET", "/verdicts/"+first.String()+"/evidence", nil).Want(http.StatusOK).Body
				must.Get(must.Get(evidence.Parse(file)).Check(must.Get(translog.ReadKey(ctx, pool))))
			}
		})
	}
}

// BenchmarkAudit audits accepts of two receipts and four signatures, each under a fan-out limit.
func BenchmarkAudit(b *testing.B) {
	for _, size := range []int{20_000, 200_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			s := servertest.Start(b)
			fill(b, s, size)
			s.Close() // so that it takes no time from the audit
			url := s.Config.DatabaseURL
			pool := readOnly(b, url)
			runtime.GC()
			idle, peak := liveHeap(), uint64(0)
			for b.Loop() {
				report := must.Get(audit.Run(b.Context(), pool, audit.Options{Progress: func(_, _ int64) { peak = max(peak, liveHeap()) }}))
				if !report.Clean || report.Accepted != int64(size) {
					b.Fatalf("%+v", report)
				}
			}
			b.ReportMetric(float64(size*b.N)/b.Elapsed().Seconds(), "verdicts/s")
			b.ReportMetric(float64(max(peak, idle)-idle)/(1<<20), "peak-live-MiB")
		})
	}
}

func liveHeap() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func fill(b *testing.B, s *servertest.Server, size int) {
	const batchLines = 1000
	acme, globex := s.Admin.Pin("acme"), s.Admin.Pin("globex")
	for range size / batchLines {
		var batch bytes.Buffer
		for range batchLines {
			root := must.Get(acme.Sign(b.Context(), attest.Statement{System: "planner", Output: []byte("plan"), MaxChildren: new(int64(1))}))
			chain := must.Get(globex.Sign(b.Context(), attest.Statement{System: "writer", Output: []byte("text"), Parent: root, CoSigners: []attest.CoSigner{acme}}))
			batch.Write(append(must.Get(json.Marshal(client.NewRequest(chain.Bundle(), []byte("text")))), '\n'))
		}
		request := httptest.NewRequest("POST", "/verify/batch", &batch)
		request.Header.Set("Authorization", "Bearer "+s.Admin.Token)
		s.Handler.ServeHTTP(httptest.NewRecorder(), request)
	}
}
