package webhooks

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

const (
	// A burst is burstSize failed verifications of one consumer within burstWindow. A consumer's
	// next burst of that kind is reported no sooner than burstWindow later.
	burstSize   = 10
	burstWindow = time.Minute
	// burstSettling is how long a burst is left to grow, so that its report holds more than its start.
	burstSettling = 2 * time.Second
	// maxCauses bounds the causes that one burst tells apart by deployer.
	maxCauses = 100
)

// Observe counts the rejection of a verification, or its failures in monitor mode. It only
// updates memory, and for a clean accept it does nothing.
func (d *Dispatcher) Observe(consumer string, bundle *receipt.Bundle, result *verify.Result) {
	if result.Valid && len(result.PolicyFailures) == 0 {
		return
	}
	snapshot := d.Registry.Cached()
	if len(snapshot.AllWebhooks()) == 0 {
		return
	}
	if !result.Valid {
		failure := api.Failure{Reason: result.Reason}
		// Anyone can put any name in a rejected receipt, so only known ones reach a receiver.
		if name := result.Failed(bundle).Deployer; snapshot.HasDeployer(name) {
			failure.Deployer = name
		}
		d.bursts.count(burstKey{api.VerdictsRejectedEvent, consumer}, time.Now(), failure)
	}
	var monitored []api.Failure
	for _, failure := range result.PolicyFailures {
		if failure.Mode == api.PolicyMonitor {
			monitored = append(monitored, api.Failure{Deployer: bundle.Chain.Leaf().Deployer, Reason: api.PolicyDenied, Policy: failure.Policy, Rule: failure.Rule})
		}
	}
	if len(monitored) > 0 {
		d.bursts.count(burstKey{api.MonitorFailedEvent, consumer}, time.Now(), monitored...)
	}
}

// reportBursts queues the bursts that are due. It keeps those that it could not queue for the next call.
func (d *Dispatcher) reportBursts(ctx context.Context) error {
	b := &d.bursts
	if len(b.unqueued) == 0 {
		b.unqueued = b.takeDue(time.Now())
	}
	for len(b.unqueued) > 0 {
		report := b.unqueued[0]
		occurrence := report.Since.Format(time.RFC3339Nano) + report.Consumer
		if err := d.raise(ctx, report.kind, report.Consumer, occurrence, report.Burst); err != nil {
			return err
		}
		b.unqueued = b.unqueued[1:]
	}
	return nil
}

// bursts sums up the failures on this replica. The zero value is ready to use.
type bursts struct {
	mu       sync.Mutex
	tallies  map[burstKey]*tally
	unqueued []burstReport // used only by reportBursts, so it needs no lock
}

type burstKey struct {
	kind     api.WebhookEvent
	consumer string
}

type burstReport struct {
	kind api.WebhookEvent
	api.Burst
}

// A tally holds one consumer's failures of one kind that have not been reported.
type tally struct {
	// early holds the failed verifications of the last burstWindow, until there are enough for a burst.
	early []failedVerification
	// burst is nil until then. Its Counts are filled in from counts when it is reported.
	burst      *api.Burst
	counts     map[api.Failure]int64
	reportedAt time.Time
}

type failedVerification struct {
	at       time.Time
	failures []api.Failure
}

func (b *bursts) count(key burstKey, now time.Time, failures ...api.Failure) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.tallies == nil {
		b.tallies = map[burstKey]*tally{}
	}
	t := b.tallies[key]
	if t == nil {
		t = new(tally)
		b.tallies[key] = t
	}
	if t.burst != nil {
		t.add(failedVerification{now, failures})
		return
	}
	t.forgetOld(now)
	t.early = append(t.early, failedVerification{now, failures})
	if len(t.early) < burstSize {
		return
	}
	t.burst = &api.Burst{Consumer: key.consumer, Since: t.early[0].at.UTC()}
	t.counts = map[api.Failure]int64{}
	for _, verification := range t.early {
		t.add(verification)
	}
	t.early = nil
}

func (t *tally) forgetOld(now time.Time) {
	t.early = slices.DeleteFunc(t.early, func(v failedVerification) bool { return now.Sub(v.at) > burstWindow })
}

func (t *tally) add(verification failedVerification) {
	t.burst.Verdicts++
	t.burst.Until = verification.at.UTC()
	for _, failure := range verification.failures {
		if t.counts[failure] == 0 && len(t.counts) >= maxCauses {
			failure.Deployer = ""
		}
		t.counts[failure]++
	}
}

// takeDue removes and returns the bursts to report now.
func (b *bursts) takeDue(now time.Time) (reports []burstReport) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for key, t := range b.tallies {
		t.forgetOld(now)
		switch {
		case now.Sub(t.reportedAt) < burstWindow:
		case t.burst == nil && len(t.early) == 0:
			delete(b.tallies, key)
		case t.burst != nil && now.Sub(t.burst.Since) >= burstSettling:
			t.burst.Counts = largestFirst(t.counts)
			reports = append(reports, burstReport{key.kind, *t.burst})
			*t = tally{reportedAt: now}
		}
	}
	return reports
}

func largestFirst(counts map[api.Failure]int64) (sorted []api.FailureCount) {
	for failure, count := range counts {
		sorted = append(sorted, api.FailureCount{Failure: failure, Count: count})
	}
	slices.SortFunc(sorted, func(a, b api.FailureCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Deployer, b.Deployer), cmp.Compare(a.Reason, b.Reason),
			cmp.Compare(a.Policy, b.Policy), cmp.Compare(a.Rule, b.Rule))
	})
	return sorted
}
