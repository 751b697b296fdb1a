package webhooks

import (
	"fmt"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
)

func TestASlowTrickleIsNoBurst(t *testing.T) {
	var b bursts
	now := time.Now()
	for range 100 {
		now = now.Add(burstWindow / (burstSize - 2))
		b.count(burstKey{consumer: "billing"}, now, api.Failure{})
		if reports := b.takeDue(now); reports != nil {
			t.Fatalf("got %v", reports)
		}
	}
	if b.takeDue(now.Add(2 * burstWindow)); len(b.tallies) != 0 {
		t.Error("an idle consumer's tally was kept")
	}
}

func TestAFloodIsReportedOnceAWindowAndInFull(t *testing.T) {
	var b bursts
	var reports []burstReport
	start := time.Now()
	const failures = 1500 // over two and a half windows
	for i := range 2 * failures {
		now := start.Add(time.Duration(i) * burstWindow / 600)
		if i < failures {
			b.count(burstKey{consumer: "billing"}, now, api.Failure{Deployer: fmt.Sprint(i)})
		}
		reports = append(reports, b.takeDue(now)...)
	}
	var total int64
	for _, report := range reports {
		if len(report.Counts) > maxCauses+1 {
			t.Errorf("a report has %d causes", len(report.Counts))
		}
		for _, count := range report.Counts {
			total += count.Count
		}
	}
	if len(reports) != 4 || total != failures {
		t.Errorf("got %d failures in %d reports", total, len(reports))
	}
}

func TestAttemptsGoOnForAboutThreeDays(t *testing.T) {
	var total time.Duration
	for attempts := 1; attempts < maxAttempts; attempts++ {
		total += backoff(attempts)
	}
	if total < 72*time.Hour || total > 80*time.Hour {
		t.Errorf("they take %v", total)
	}
}
