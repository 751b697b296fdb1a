package service

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/internal/verify/sigcheck"
	"github.com/verifierd/verifierd/receipt"
)

// fullPolicy has every member of expect, and three rules.
func fullPolicy(consumer string) *api.Policy {
	deployers := []string{"acme", "bolt"}
	return &api.Policy{
		Name: consumer, Consumers: []string{consumer}, Mode: api.PolicyEnforce,
		Expect: &api.Expect{
			AllowedDeployers: deployers, AllowedTools: []string{"search"}, BindingScope: new(receipt.PerTurn), Deployer: new("bolt"),
			Deployers: deployers, Event: new(receipt.EventOutput), MaxAgeSeconds: new(3600.0), MaxChainAgeSeconds: new(3600.0), MaxDepth: new(8),
			MaxHops: new(int64(2)), ParentDeployer: new("bolt"), RequestID: new("r1"), RootDeployer: new("acme"), SystemID: new("agent"), TenantID: new("t1"),
		},
		Rules: []api.PolicyRule{
			{Name: "small", CEL: `leaf.attributes.amount <= 100`},
			{Name: "agents", CEL: `receipts.all(r, r.system_id == 'agent')`},
			{Name: "prompt", CEL: `leaf.created_at - root.created_at < duration('5m')`},
		},
	}
}

// BenchmarkPolicies parses, judges and encodes a five-receipt verdict, with and without policies.
// It leaves out HTTP and the commit, which policies do not slow, so the ratios are upper bounds.
// The cases take turns, so that a noisy machine affects them alike.
func BenchmarkPolicies(b *testing.B) {
	issuer := issuertest.New(1, time.Now())
	bolt := issuer.NewKey("bolt")
	leaf := issuer.Sign(issuer.NewKey("acme"), nil, receipt.SignedDAG)
	context := issuertest.Set("context", issuertest.Object{"request_id": "r1", "tenant_id": "t1"})
	answer := issuertest.All(issuertest.Answer(1), issuertest.Set("attributes", issuertest.Object{"amount": 99.5, "currency": "EUR"}))
	for _, edit := range []issuertest.Edit{issuertest.Input(), issuertest.Call("1", "allow"), issuertest.Result("1"), answer} {
		leaf = issuer.Sign(bolt, leaf, receipt.SignedDAG, edit, context)
	}
	body := issuertest.JSON(leaf.Request())
	snapshotWith := func(consumers ...string) *registry.Snapshot {
		var records []*registry.Record
		add := func(event api.Event) {
			event.ID = uuid.New()
			event.Version = int64(len(records) + 1)
			records = append(records, &registry.Record{Event: event})
		}
		for _, key := range issuer.Keys {
			add(api.Event{Key: key})
		}
		for _, consumer := range consumers {
			add(api.Event{Subject: consumer, Policy: fullPolicy(consumer)})
		}
		return registry.Build(records)
	}
	var others []string
	for i := range 1000 {
		others = append(others, fmt.Sprint("other-", i))
	}
	snapshots := []*registry.Snapshot{snapshotWith(), snapshotWith("billing"), snapshotWith(others...)}

	// With no memo, every signature is checked, as for a chain that is new to the replica.
	s := &Service{Verifier: &verify.Verifier{Limits: verify.DefaultLimits, Signatures: sigcheck.New(signatureTableBytes)}}
	s.clock.Now = time.Now
	caller := &auth.Principal{Name: "billing"}
	took := make([]time.Duration, len(snapshots))
	for b.Loop() {
		for i, snapshot := range snapshots {
			start := time.Now()
			d := s.newDecision(caller)
			d.fill(must.Get(submission.Parse(body, verify.Act)), nil)
			must.Do(s.judge(d, snapshot))
			took[i] += time.Since(start)
			if !d.judged.result.Valid {
				b.Fatal(d.judged.result.Detail)
			}
		}
	}
	b.ReportMetric(float64(took[0].Nanoseconds())/float64(b.N), "ns/op")
	b.ReportMetric(float64(took[1])/float64(took[0]), "x-with-a-policy")
	b.ReportMetric(float64(took[2])/float64(took[0]), "x-with-1000-others")
}
