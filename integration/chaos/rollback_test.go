//go:build chaos

package chaos

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/faulttest"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

func TestPromisesHoldWhenTheDataDirectoryIsRolledBack(t *testing.T) {
	l, lostDir := loadAndRollBack(t)
	only := l.replicas[0]
	l.start(only)
	if answered := l.presentAgain(); answered > 0 {
		t.Errorf("the old copy gave %d verdicts", answered)
	}
	l.admin().Do("GET", "/readyz", nil).Want(http.StatusServiceUnavailable)

	must.Do(only.server.Stop())
	l.run(only, "restored", "--journal", lostDir)
	l.run(only, "tokens", "recover")
	l.start(only)
	l.admin().Do("GET", "/admin/keys", nil).Want(http.StatusUnauthorized)
	only.server.Admin.ConfirmRestore() // with the recovered token, from the data directory

	answered := l.presentAgain()
	l.newAuthor().awaitService()
	l.probes.Wait()
	found := l.checkAcrossRestore()
	for _, violation := range found.all() {
		t.Error(violation)
	}
	if l.outcomes[string(api.PredatesRestore)] == 0 {
		t.Error("no leaf met the fence")
	}
	l.run(only, "audit")
	t.Logf("%d operations, and %d leaves presented again after the restore: %d violations", l.answered, answered, len(found.all()))
}

// Without its state directory the server cannot notice a rollback, which is a stated limit.
func TestTheCheckerFailsWithoutTheHighWaterMark(t *testing.T) {
	l, _ := loadAndRollBack(t)
	only := l.replicas[0]
	only.stateDir = t.TempDir()
	must.Do(os.Remove(datadir.Dir(only.dataDir).Path(datadir.LastStateDir)))
	l.start(only)
	l.presentAgain()
	found := l.checkAcrossRestore()
	if len(found.replay) == 0 || len(found.revocation) == 0 {
		t.Errorf("the checker found %d violations of replay state and %d of revocation, want some of each", len(found.replay), len(found.revocation))
	}
}

// loadAndRollBack copies the data directory of a server with an embedded database, goes on
// with the load, kills the server, and puts the copy back. It returns where the lost directory is.
func loadAndRollBack(t *testing.T) (l *load, lostDir string) {
	l = startLoad(newEmbeddedSite(t, binarytest.Path(t, "verifierd")), 2)
	only := l.replicas[0]
	copyDir := filepath.Join(t.TempDir(), "copy")
	author := l.newAuthor()
	doomed := author.pin(t.Context())
	l.awaitProgress()
	only.url.Store(nil)
	must.Do(only.server.Stop())
	if output, err := exec.Command("cp", "-a", only.dataDir, copyDir).CombinedOutput(); err != nil {
		t.Fatalf("cp: %v\n%s", err, output)
	}
	l.start(only)
	l.awaitProgress()
	// Whatever the load does, the copy knows these two keys, but not their accept and revocation.
	spent := author.awaitVerdict(only, l.steady)
	author.revoke(t.Context(), doomed)
	l.kill(only)
	l.stop()
	l.recent[0].Store(spent.script)

	faulttest.Await(t, "PostgreSQL to follow its parent", func() bool {
		return len(must.Get(filepath.Glob(filepath.Join(only.dataDir, "*", "data", "postmaster.pid")))) == 0
	})
	lostDir = filepath.Join(t.TempDir(), "lost")
	must.Do(os.Rename(only.dataDir, lostDir))
	must.Do(os.Rename(copyDir, only.dataDir))
	return l, lostDir
}

func (l *load) checkAcrossRestore() violations {
	for _, s := range l.stories {
		s.restored = true
	}
	return l.check()
}

// awaitProgress waits for some thousands of operations and a few revocations more.
func (l *load) awaitProgress() {
	operations, revocations := l.operations()+3000, l.revoked.Load()+5
	faulttest.Await(l.t, "the load to go on", func() bool { return l.operations() >= operations && l.revoked.Load() >= revocations })
}

// presentAgain sends the latest leaves once more for each consumer, and a new leaf under
// every key that was ever pinned. It returns how many got a verdict. The load must have stopped.
func (l *load) presentAgain() (answered int) {
	var scripts []*script
	for i := range l.recent {
		if s := l.recent[i].Load(); s != nil {
			scripts = append(scripts, s)
		}
	}
	author := l.newAuthor()
	for _, key := range l.keys {
		scripts = append(scripts, author.write(&signingKey{key.key, key}, single, false))
	}
	for consumer := range uint8(consumers) {
		var lines []line
		for _, s := range scripts {
			lines = append(lines, line{s, attempt{consumer: consumer}})
		}
		l.present(l.replicas[0], lines)
		for _, sent := range lines {
			if sent.answered() {
				answered++
			}
		}
	}
	return answered
}

// run runs a command that must succeed on a replica's embedded database.
func (s *site) run(r *replica, args ...string) {
	s.t.Helper()
	if output, err := s.command(r, args...).CombinedOutput(); err != nil {
		s.t.Fatalf("verifierd %s: %v\n%s", args[0], err, output)
	}
}
