package verifierdcli_test

import (
	"bytes"
	"encoding/pem"
	"errors"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/text/encoding/unicode"

	"github.com/verifierd/verifierd/internal/cli/attestcli"
	"github.com/verifierd/verifierd/internal/cli/verifierdcli"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

type withPostgres struct{ *testing.M }

func (m withPostgres) Run() int {
	// The race detector would otherwise hold each command for a second as it exits.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
	for _, name := range []string{"VERIFIERD_URL", "VERIFIERD_TOKEN", "VERIFIERD_DATA_DIR", "VERIFIERD_CA_FILE"} {
		_ = os.Unsetenv(name) // no test may reach a developer's own server
	}
	return pgtest.Main(m.M)
}

func TestMain(m *testing.M) {
	testscript.Main(withPostgres{m}, map[string]func(){
		"verifierd": func() { os.Exit(verifierdcli.Main()) },
		"attest":    func() { os.Exit(attestcli.Main()) },
	})
}

// localServer starts a server that commands find through its data directory.
func localServer(t testing.TB) *servertest.Server {
	server := servertest.Start(t)
	withdraw, err := server.Config.DataDir.Announce(server.URL)
	t.Cleanup(withdraw)
	if err := errors.Join(err, server.Config.DataDir.Write(datadir.AdminToken, server.Admin.Token)); err != nil {
		t.Fatal(err)
	}
	return server
}

// TestScripts gives each transcript a server of its own, also named by $URL, $ADMIN_TOKEN and $DATABASE_URL.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			server := localServer(env.T().(testing.TB))
			env.Setenv("GORACE", os.Getenv("GORACE"))
			env.Setenv("VERIFIERD_POSTGRES_BIN", os.Getenv("VERIFIERD_POSTGRES_BIN"))
			env.Setenv("VERIFIERD_DATA_DIR", string(server.Config.DataDir))
			env.Setenv("XDG_STATE_HOME", filepath.Join(env.WorkDir, ".state"))
			env.Setenv("URL", server.URL)
			serveOverTLS(env, server)
			env.Setenv("ADMIN_TOKEN", server.Admin.Token)
			env.Setenv("DATABASE_URL", server.Config.DatabaseURL)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"capture": capture, "exits": exits, "expand": expand, "fill": fill, "relog": relog, "replace": replace, "sign": sign, "windows": windows,
		},
	})
}

// serveOverTLS also offers the server at $TLS_URL, with a certificate that only $TLS_CA_FILE vouches for.
func serveOverTLS(env *testscript.Env, server *servertest.Server) {
	listener := httptest.NewTLSServer(server.Handler)
	env.Defer(listener.Close)
	caFile := filepath.Join(env.WorkDir, ".ca.pem")
	must.Do(os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: listener.Certificate().Raw}), 0o600))
	env.Setenv("TLS_URL", listener.URL)
	env.Setenv("TLS_CA_FILE", caFile)
}

func write(ts *testscript.TestScript, name string, content []byte) {
	ts.Check(os.WriteFile(ts.MkAbs(name), content, 0o600))
}

// exits CODE COMMAND... wants that exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	if err := ts.Exec(args[1], args[2:]...); err == nil || err.Error() != "exit status "+args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// capture VARIABLE FILE REGEXP sets a variable to the first group of a match. FILE may be stdout.
func capture(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile(args[2]).FindStringSubmatch(ts.ReadFile(args[1]))
	if match == nil {
		ts.Fatalf("no match for %s", args[2])
	}
	ts.Setenv(args[0], match[1])
}

// expand FILE puts in the values of variables.
func expand(ts *testscript.TestScript, _ bool, args []string) {
	write(ts, args[0], []byte(os.Expand(ts.ReadFile(args[0]), ts.Getenv)))
}

// fill FILE SIZE writes that many bytes.
func fill(ts *testscript.TestScript, _ bool, args []string) {
	write(ts, args[0], bytes.Repeat([]byte("x"), must.Get(strconv.Atoi(args[1]))))
}

// replace FROM TO REGEXP TEXT copies a file with changes.
func replace(ts *testscript.TestScript, _ bool, args []string) {
	before := ts.ReadFile(args[0])
	after := regexp.MustCompile(args[2]).ReplaceAllString(before, args[3])
	if after == before {
		ts.Fatalf("no match for %s", args[2])
	}
	write(ts, args[1], []byte(after))
}

// sign NAME DEPLOYER SYSTEM FLAG... signs NAME.txt with DEPLOYER.key into NAME.json, and also into $NAME.
func sign(ts *testscript.TestScript, _ bool, args []string) {
	flags := []string{"sign", "--output", args[0] + ".txt", "--key", args[1] + ".key", "--deployer", args[1], "--system", args[2]}
	ts.Check(ts.Exec("attest", append(flags, args[3:]...)...))
	bundle := bytes.TrimSpace([]byte(ts.ReadFile("stdout")))
	write(ts, args[0]+".json", bundle)
	ts.Setenv(args[0], string(bundle))
}

// windows FILE writes FILE.bom and FILE.utf16, with CRLF, and indented if it is JSON.
func windows(ts *testscript.TestScript, _ bool, args []string) {
	text := []byte(ts.ReadFile(args[0]))
	if indented, err := json.Marshal(jsontext.Value(text), jsontext.Multiline(true)); err == nil {
		text = indented
	}
	text = append([]byte("\uFEFF"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...)
	write(ts, args[0]+".bom", text)
	write(ts, args[0]+".utf16", must.Get(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().Bytes(text)))
}
