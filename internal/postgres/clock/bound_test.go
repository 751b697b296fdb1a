package clock

import (
	"math/rand/v2"
	"testing"
	"time"
)

const day = 24 * time.Hour

// A machine is one replica and its database, which share a clock.
type machine struct {
	bound   bound
	stored  time.Time
	elapsed time.Duration
}

func (m *machine) trueTime() time.Time { return time.Unix(1_800_000_000, 0).Add(m.elapsed) }

// run lets time pass with the clock this far ahead, and returns how far ahead the trusted time ends.
func (m *machine) run(length, offset time.Duration) time.Duration {
	var trusted time.Time
	for range length / time.Second {
		m.elapsed += time.Second
		trusted = m.bound.advance(m.stored, m.trueTime().Add(offset), m.elapsed)
		if trusted.After(m.stored) {
			m.stored = trusted
		}
	}
	return trusted.Sub(m.trueTime())
}

func TestAClockThatIsWrongForUnderAnHourHasNoEffect(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var m machine
	m.run(time.Second, 0)
	for range 300 {
		if random.IntN(3) == 0 {
			m.bound = bound{} // a restart
		}
		offset := time.Minute + time.Duration(random.Int64N(int64(400*day)))
		if random.IntN(2) == 0 {
			offset = -offset
		}
		length := time.Duration(1+random.IntN(3500)) * time.Second
		if ahead := m.run(length, offset); ahead > 0 {
			t.Fatalf("a clock that was off by %s for %s put the trusted time %s ahead", offset, length, ahead)
		}
		if ahead := m.run(time.Minute, 0); ahead < -Tolerance || ahead > 0 {
			t.Fatalf("once the clock was right again, the trusted time was off by %s", ahead)
		}
	}
}

func TestTheTrustedTimeCatchesUpAfterADowntime(t *testing.T) {
	var m machine
	m.run(time.Second, 0)
	m.bound = bound{}
	m.elapsed += 18 * time.Hour
	if ahead := m.run(2*time.Hour, 0); (ahead + 9*time.Hour).Abs() > time.Minute {
		t.Errorf("after two hours it is off by %s, want nine hours behind", ahead)
	}
	if ahead := m.run(61*time.Minute, 0); ahead != 0 {
		t.Errorf("after three hours it is off by %s", ahead)
	}
}

func TestARunningReplicaFollowsAConfirmedTime(t *testing.T) {
	var m machine
	m.run(time.Minute, 40*day) // The very first reading was wrong.
	m.stored = m.trueTime()
	if ahead := m.run(time.Minute, 30*day); ahead > 0 {
		t.Errorf("after it was set back, the trusted time is %s ahead", ahead)
	}
	m.stored = m.trueTime().Add(30 * day)
	if ahead := m.run(time.Minute, 30*day); ahead != 30*day {
		t.Errorf("after it was set 30 days on, the trusted time is %s ahead", ahead)
	}
}
