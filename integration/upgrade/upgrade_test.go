package upgrade_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
)

// A site is today's verifierd on a copy of what a release stored.
type site struct {
	manifest
	t           *testing.T
	fixture     string
	dataDir     string
	databaseURL string
	server      *binarytest.Server
	// restored is set once today's program has restored the database.
	restored bool
}

func forEachFixture(t *testing.T, test func(*site)) {
	manifests := must.Get(filepath.Glob(filepath.Join("testdata", "*", manifestFile)))
	if len(manifests) == 0 {
		t.Fatal("testdata has no fixture")
	}
	for _, path := range manifests {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			t.Parallel()
			s := &site{t: t, fixture: must.Get(filepath.Abs(filepath.Dir(path))), dataDir: t.TempDir(), databaseURL: pgtest.URL(t)}
			must.Do(json.Unmarshal(must.Get(os.ReadFile(path)), &s.manifest))
			test(s)
		})
	}
}

func TestAReleasesDatabaseOpensWhole(t *testing.T) {
	forEachFixture(t, func(s *site) {
		s.loadAsOriginal()
		s.serve()
		s.checkEverything()
		s.checkAudit("--since", s.path(checkpointFile))
		if key := s.currentLogKey(); key != s.LogKey {
			s.t.Errorf("the upgrade changed the log's key from %s to %s", s.LogKey, key)
		}
	})
}

// An owner migrates first where replicas have a role of their own, and does not have the log key.
func TestAReleasesDatabaseOpensWholeAfterMigrate(t *testing.T) {
	forEachFixture(t, func(s *site) {
		s.loadAsOriginal()
		run(s.t, binarytest.Command(s.t, "verifierd", "migrate", "--data-dir", s.t.TempDir(), "--database-url", s.databaseURL))
		s.serve()
		s.checkEverything()
	})
}

func TestAReleasesBackupRestoresWhole(t *testing.T) {
	forEachFixture(t, func(s *site) {
		s.verifierd("restore", s.path(backupDir))
		s.verifierd("tokens", "recover")
		s.restored = true
		s.serve()
		s.as("admin").Do("GET", "/admin/keys", nil).Want(401)
		s.server.Admin.ConfirmRestore() // with the recovered token, from the data directory
		s.checkEverything()
	})
}

func TestAReleasesEvidenceFilesStillProve(t *testing.T) {
	forEachFixture(t, func(s *site) {
		for _, past := range s.Verdicts {
			if past.EvidenceKey != "" {
				s.checkEvidence(past, s.path(evidenceDir, past.ID+".json"), past.EvidenceKey)
			}
		}
	})
}

func (s *site) path(names ...string) string { return filepath.Join(s.fixture, filepath.Join(names...)) }

// loadAsOriginal puts back the database and the data directory as the release
// left them. Object and transaction ids do not survive a dump, so it renews
// them: verifierd would otherwise take the database for a restored copy.
func (s *site) loadAsOriginal() {
	execute(s.t, s.databaseURL, string(must.Get(os.ReadFile(s.path(databaseFile)))))
	execute(s.t, s.databaseURL, `
		UPDATE replay_bounds SET home = ARRAY['home_marker'::regclass::oid, tableoid];
		UPDATE log_queue SET xid = pg_current_xact_id()`)
	must.Do(os.CopyFS(s.dataDir, os.DirFS(s.path(dataDir))))
}

// verifierd runs a command on the site's database.
func (s *site) verifierd(args ...string) string {
	s.t.Helper()
	return run(s.t, binarytest.Command(s.t, "verifierd", append(args, "--data-dir", s.dataDir, "--database-url", s.databaseURL)...))
}

func (s *site) currentLogKey() string { return strings.TrimSpace(s.verifierd("log", "key")) }

// serve allows no leeway, so that a leaf which is signed just after a restore is past its fence.
func (s *site) serve() {
	s.server = binarytest.Serve(s.t, s.dataDir, "--database-url", s.databaseURL, maxLifetime, "--leeway", "0s")
}

func (s *site) checkEverything() {
	s.checkReads()
	s.checkPastVerdicts()
	s.checkProbes()

	// New events and verdicts follow the old ones, and all of it survives a restart.
	admin := s.as("admin")
	signer := admin.Pin("newcomer")
	must.Do(s.server.Stop())
	s.serve()
	s.checkNewAccept(signer)
	s.as("admin").Do("POST", "/admin/keys/"+signer.KeyID().String()+"/revoke", api.RevokeKey{Reason: "done"}).Want(200)
	s.checkAudit()
}
