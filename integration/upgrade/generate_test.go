//go:build fixture

package upgrade_test

import (
	"flag"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/postgres/embedded"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

var (
	programs = flag.String("programs", "", "the directory of the released programs")
	release  = flag.String("release", "", "the release's name, which its fixtures take")
)

func TestWriteFixtures(t *testing.T) {
	if *programs == "" || *release == "" {
		t.Fatal("give -programs and -release")
	}
	for suffix, history := range map[string]func(*recorder){"": fullHistory, "-restored": restoredHistory} {
		r := newRecorder(t, filepath.Join("testdata", *release+suffix))
		history(r)
		r.save()
	}
}

// A recorder drives a released server, and writes what it stores into a fixture.
type recorder struct {
	manifest
	t           *testing.T
	issuer      *Issuer
	dir         string
	dataDir     string
	databaseURL string
	server      *binarytest.Server
	logPaused   bool
}

func newRecorder(t *testing.T, dir string) *recorder {
	must.Do(os.Mkdir(dir, 0o755)) // This fails if the fixture exists, since it is frozen.
	must.Do(os.Mkdir(filepath.Join(dir, evidenceDir), 0o755))
	r := &recorder{
		t: t, issuer: New(1, time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)),
		dir: dir, dataDir: t.TempDir(), databaseURL: pgtest.URL(t),
	}
	r.serve()
	r.Tokens = map[string]string{"admin": r.server.Admin.Token}
	return r
}

func (r *recorder) command(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(*programs, "verifierd"), append(args, "--data-dir", r.dataDir, "--database-url", r.databaseURL)...)
	cmd.Env = binarytest.Environ()
	return cmd
}

func (r *recorder) serve() {
	r.server = binarytest.Start(r.t, r.command("serve", "--listen", "127.0.0.1:0", maxLifetime), r.dataDir)
	r.LogKey = strings.TrimSpace(run(r.t, r.command("log", "key")))
}

func (r *recorder) as(caller string) *servertest.Caller {
	return &servertest.Caller{T: r.t, URL: r.server.URL, Token: r.Tokens[caller]}
}

func (r *recorder) write(name string, content []byte) {
	must.Do(os.WriteFile(filepath.Join(r.dir, name), content, 0o644))
}

func (r *recorder) enrol(name string, role api.Role) api.NewToken {
	token := servertest.Decode[api.NewToken](r.as("admin").Do("POST", "/admin/tokens", api.CreateToken{Name: name, Role: role}), 201)
	r.Tokens[name] = token.Secret
	return token
}

func (r *recorder) signIn(caller string) {
	response, err := http.PostForm(r.server.URL+"/console/sign-in", url.Values{"token": {r.Tokens[caller]}})
	if err != nil {
		r.t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		r.t.Fatalf("signing in got %s", response.Status)
	}
}

// verify records a verdict for the consumer billing, with its evidence file, and returns its id.
func (r *recorder) verify(name string, request Object, want api.Reason) string {
	r.t.Helper()
	reply := r.as("billing").Do("POST", "/verify", request)
	verdict := servertest.Decode[api.Verdict](reply, 200, 422)
	if verdict.Reason != want {
		r.t.Fatalf("%s: got %q (%s), want %q", name, verdict.Reason, verdict.Detail, want)
	}
	past := pastVerdict{Name: name, ID: verdict.ID.String(), Answer: reply.Body}
	if !r.logPaused {
		past.EvidenceKey = r.LogKey
		r.write(filepath.Join(evidenceDir, past.ID+".json"), r.as("admin").Do("GET", "/verdicts/"+past.ID+"/evidence", nil).Want(200).Body)
	}
	r.Verdicts = append(r.Verdicts, past)
	return past.ID
}

func (r *recorder) read(caller, path string, status int) {
	r.t.Helper()
	reply := r.as(caller).Do("GET", path, nil).Want(status)
	answered := read{Caller: caller, Path: path, Status: status, Grows: path == "/admin/events" || path == "/admin/tokens"}
	if status == http.StatusOK {
		answered.Body = reply.Body
	}
	r.Reads = append(r.Reads, answered)
}

func (r *recorder) probe(name, caller string, request Object, want api.Reason, earlier string) {
	r.Probes = append(r.Probes, probe{Name: name, Caller: caller, Request: JSON(request), Want: want, Earlier: earlier})
}

// pauseLog takes the sequencer's advisory lock, so that later leaves stay in the queue.
func (r *recorder) pauseLog() {
	conn := must.Get(pgx.Connect(r.t.Context(), r.databaseURL))
	must.Get(conn.Exec(r.t.Context(), "SELECT pg_advisory_lock(1986817895)")) // It ends when the database is dropped.
	r.logPaused = true
}

// psqlCommand matches the lines of a dump that are not SQL.
var psqlCommand = regexp.MustCompile(`(?m)^\\(un)?restrict .*\n`)

func (r *recorder) save() {
	must.Do(r.server.Stop())
	r.write(checkpointFile, []byte(run(r.t, r.command("log", "checkpoint"))))
	run(r.t, r.command("backup", filepath.Join(r.dir, backupDir)))
	dump := run(r.t, exec.Command(must.Get(embedded.Program("pg_dump")),
		"--inserts", "--no-owner", "--no-privileges", "--no-toast-compression", r.databaseURL))
	if r.logPaused && !strings.Contains(dump, "INSERT INTO public.log_queue") {
		r.t.Fatal("no leaf stayed in the queue")
	}
	r.write(databaseFile, []byte(psqlCommand.ReplaceAllString(dump, "")))
	must.Do(os.CopyFS(filepath.Join(r.dir, dataDir), os.DirFS(r.dataDir)))
	r.write(manifestFile, must.Get(json.Marshal(r.manifest, json.Deterministic(true), jsontext.Multiline(true))))
}
