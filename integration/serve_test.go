// Package integration drives the installed binary against a real PostgreSQL.
package integration

import (
	"bufio"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/pgcontainer"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func TestMain(m *testing.M) { os.Exit(binarytest.Main(m, pgcontainer.Main)) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type object = issuertest.Object

// A deployer signs under a key that a server has pinned.
type deployer struct {
	issuer *issuertest.Issuer
	key    *issuertest.Key
}

func pinDeployer(admin *servertest.Caller, seed uint64) deployer {
	issuer := issuertest.New(seed, time.Now())
	key := issuer.NewKey("acme")
	admin.Do("POST", "/admin/keys", object{"deployer": key.Deployer, "public_key": key.PublicKey}).Want(201)
	return deployer{issuer, key}
}

func (d deployer) sign(parent *issuertest.Receipt, edits ...issuertest.Edit) *issuertest.Receipt {
	return d.issuer.Sign(d.key, parent, receipt.SignedDAG, edits...)
}

func wantReason(c *servertest.Caller, request object, want api.Reason) api.Verdict {
	c.T.Helper()
	verdict := servertest.Decode[api.Verdict](c.Do("POST", "/verify", request), 200, 422)
	if verdict.Reason != want {
		c.T.Errorf("got %q (%s), want %q", verdict.Reason, verdict.Detail, want)
	}
	return verdict
}

func TestEverythingIsKeptAcrossARestart(t *testing.T) {
	for _, c := range []struct {
		name     string
		embedded bool
		signal   os.Signal
	}{{"own database", true, syscall.SIGTERM}, {"given database, killed", false, syscall.SIGKILL}} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			var flags []string
			if !c.embedded {
				flags = []string{"--database-url", pgtest.URL(t)}
			}
			before := binarytest.Serve(t, dir, flags...)
			acme, leaked, billing := pinDeployer(before.Admin, 1), pinDeployer(before.Admin, 2), before.Admin.Enrol("billing", api.RoleConsumer)
			before.Admin.Do("POST", "/admin/keys/"+leaked.key.KeyID.String()+"/revoke", object{"reason": "leaked"}).Want(200)
			before.Admin.Do("PATCH", "/admin/deployers/acme", object{"require_consent": false}).Want(200)
			root := acme.sign(nil, issuertest.Set("max_children", 1))
			segment := acme.sign(root, issuertest.Segment("chat", nil, false))
			asSegment := object{"expect.binding_scope": "per_n_tokens"}
			job := issuertest.With(asSegment, "idempotency_key", "job")
			verdict := wantReason(billing, segment.Request(job), "")
			read := func(server *binarytest.Server) (all string) {
				for _, path := range []string{"/admin/keys", "/admin/deployers", "/admin/tokens", "/admin/events", "/verdicts/" + verdict.ID.String()} {
					all += string(before.Admin.At(server.URL).Do("GET", path, nil).Want(200).Body)
				}
				return all
			}
			want := read(before)
			check(t, before.Process.Signal(c.signal))
			if err := before.Wait(); (err == nil) != (c.signal == syscall.SIGTERM) {
				t.Fatalf("the server ended with %v", err)
			}

			after := binarytest.Serve(t, dir, flags...)
			if got := read(after); got != want || after.Admin.Token != before.Admin.Token {
				t.Errorf("the admin token changed, or the server holds\n%s\nin place of\n%s", got, want)
			}
			billing = billing.At(after.URL)
			if again := wantReason(billing, segment.Request(job), ""); again.ID != verdict.ID {
				t.Errorf("the retry got verdict %s, want %s", again.ID, verdict.ID)
			}
			wantReason(billing, segment.Request(asSegment), api.NonceReplayed)
			wantReason(billing, acme.sign(root).Request(), api.FanoutExceeded)
			wantReason(billing, leaked.sign(nil).Request(), api.KeyRevoked)
			wantReason(billing, acme.sign(root, issuertest.Segment("chat", segment, true)).Request(asSegment), "")
		})
	}
}

func TestSIGTERMLetsARequestInFlightFinish(t *testing.T) {
	server := binarytest.Serve(t, t.TempDir())
	body := issuertest.JSON(pinDeployer(server.Admin, 1).sign(nil).Request())
	conn, err := net.Dial("tcp", strings.TrimPrefix(server.URL, "http://"))
	check(t, err)
	defer conn.Close()
	answers := bufio.NewReader(conn)
	exchange := func(sent string, want int) {
		t.Helper()
		_, err := conn.Write([]byte(sent))
		check(t, err)
		response, err := http.ReadResponse(answers, nil)
		check(t, err)
		if check(t, response.Body.Close()); response.StatusCode != want {
			t.Fatalf("got %s, want %d", response.Status, want)
		}
	}
	// The server asks for the body only once the handler is reading it.
	exchange(fmt.Sprintf("POST /verify HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer %s\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", server.Admin.Token, len(body)), 100)
	check(t, server.Process.Signal(syscall.SIGTERM))
	server.AwaitLog(regexp.MustCompile("draining"))
	exchange(string(body), 200)
	check(t, server.Wait())
	if url, err := server.DataDir.Read(datadir.URL); err == nil {
		t.Errorf("local commands would still go to %s", url)
	}
}

func TestLogsHoldNoTokenOutputOrPrivateKey(t *testing.T) {
	const output, private = "the patient's diagnosis", "MC4CAQAwBQYDK2VwBCIEIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
	database := pgtest.URL(t)
	server := binarytest.Serve(t, t.TempDir(), "--database-url", database, "--log-level", "debug", "--log-format", "json")
	acme, billing := pinDeployer(server.Admin, 1), server.Admin.Enrol("billing", api.RoleConsumer)
	request := func() object { return acme.sign(nil, issuertest.Releasing(output)).Request(object{"retain": true}) }
	wantReason(billing, request(), "")
	wantReason(billing, issuertest.With(request(), "output", output+"!"), api.OutputMismatch)
	billing.Do("POST", "/verify", []byte(`{"output": "`+output)).Want(400)
	billing.Do("GET", "/admin/keys?token="+billing.Token, nil, "Authorization", "Bearer "+billing.Token+"x").Want(401)
	server.Admin.Do("POST", "/admin/keys", object{"deployer": "acme", "public_key": private}).Want(400)

	// PostgreSQL quotes the row that it refuses, so this failure has the output at hand.
	conn, err := pgx.Connect(t.Context(), database)
	check(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), "ALTER TABLE contents ADD CHECK (false) NOT VALID")
	check(t, err)
	billing.Do("POST", "/verify", request()).Want(500)
	check(t, server.Stop())

	log := server.Log()
	for _, secret := range []string{server.Admin.Token, billing.Token, private, output, hex.EncodeToString([]byte(output)), base64.RawStdEncoding.EncodeToString([]byte(output))} {
		if strings.Contains(log, secret) {
			t.Errorf("the log holds %q", secret)
		}
	}
	if !strings.Contains(log, "key_pinned") || !strings.Contains(log, "request failed") {
		t.Error("the log lacks the registry change or the failure")
	}
}

func TestServeRefusesToStartAndSaysWhy(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer taken.Close()
	for want, variables := range map[string][]string{
		"a database URL is required": {"VERIFIERD_REQUIRE_DATABASE_URL=true"},
		"32 characters or more":      {"VERIFIERD_ADMIN_TOKEN=short", "VERIFIERD_DATABASE_URL=" + pgtest.URL(t)},
		"choose another address":     {"VERIFIERD_LISTEN=" + taken.Addr().String()},
		"VERIFIERD_LEEWAY":           {"VERIFIERD_LEEWAY=60"},
	} {
		cmd := binarytest.Command(t, "verifierd", "serve")
		cmd.Env = append(append(cmd.Env, "VERIFIERD_LISTEN=127.0.0.1:0", "VERIFIERD_DATA_DIR="+t.TempDir()), variables...)
		if output, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 2 || !strings.Contains(string(output), want) {
			t.Errorf("%s: got %s and %q, want status 2 and %q", variables, cmd.ProcessState, output, want)
		}
	}
}

func TestTheInstalledBinaryNeedsNothingButAHome(t *testing.T) {
	users := map[string]*syscall.Credential{"whoever runs the tests": nil}
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		check(t, err)
		id, err := strconv.ParseUint(nobody.Uid, 10, 32)
		check(t, err)
		users["an ordinary user"] = &syscall.Credential{Uid: uint32(id), Gid: uint32(id)}
	}
	for name, credential := range users {
		t.Run(name, func(t *testing.T) {
			home, err := os.MkdirTemp("", "home with a space-") // private, as a home is
			check(t, err)
			t.Cleanup(func() { check(t, os.RemoveAll(home)) })
			if credential != nil {
				check(t, os.Chown(home, int(credential.Uid), int(credential.Gid)))
			}
			cmd := exec.Command(binarytest.Path(t, "verifierd"), "serve", "--listen", "127.0.0.1:0")
			cmd.Dir, cmd.Env, cmd.SysProcAttr = home, []string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}, &syscall.SysProcAttr{Credential: credential}
			server := binarytest.Start(t, cmd, filepath.Join(home, ".local", "share", "verifierd"))
			wantReason(server.Admin, pinDeployer(server.Admin, 1).sign(nil).Request(), "")
			token, err := os.Stat(server.DataDir.Path(datadir.AdminToken))
			if check(t, err); token.Mode().Perm() != 0o600 {
				t.Errorf("the admin token has the mode %s", token.Mode())
			}
			check(t, server.Stop())
		})
	}
}
