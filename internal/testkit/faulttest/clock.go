package faulttest

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// StartPostgresWithClock is like StartPostgres, but SetClock works on the server and on its
// standbys. It needs libfaketime.
func StartPostgresWithClock(t testing.TB, settings ...string) *Postgres {
	t.Helper()
	p := newPostgres(t)
	p.settableClock = true
	return p.create(settings)
}

func (p *Postgres) clockFile() string { return filepath.Join(p.dir, "clock") }

// clockEnvironment returns the variables that make the server take its clock's offset from
// clockFile. Each process reads that file again every second.
func (p *Postgres) clockEnvironment() []string {
	if !p.settableClock {
		return nil
	}
	libraries, _ := filepath.Glob("/usr/lib/*/faketime/libfaketime.so.1")
	if len(libraries) == 0 {
		p.t.Fatal("this test needs libfaketime: install Debian's package of that name")
	}
	p.writeClock(0)
	return []string{
		"LD_PRELOAD=" + libraries[0], "FAKETIME_TIMESTAMP_FILE=" + p.clockFile(),
		"FAKETIME_CACHE_DURATION=1", "FAKETIME_DONT_FAKE_MONOTONIC=1", "FAKETIME_DISABLE_SHM=1",
	}
}

func (p *Postgres) writeClock(offset time.Duration) {
	next := p.clockFile() + ".next"
	must(p.t, os.WriteFile(next, fmt.Appendf(nil, "%+d\n", int64(offset.Seconds())), 0o644))
	must(p.t, os.Rename(next, p.clockFile()))
}

// SetClock puts the server's clock this far ahead of the true time, until the server next starts.
// New connections see the change when it returns, and others within two seconds.
func (p *Postgres) SetClock(offset time.Duration) {
	p.t.Helper()
	p.writeClock(offset)
	Await(p.t, "the database's clock to change", func() bool {
		return p.Holds(fmt.Sprintf("abs(extract(epoch FROM now()) - %d) < 5", time.Now().Add(offset).Unix()))
	})
}
