// Package companies_test runs a verifier and several companies' sidecars as
// separate processes, from the built programs.
package companies_test

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestMain(m *testing.M) { os.Exit(binarytest.Main(m, pgtest.Main)) }

type object = map[string]any

func run(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

// startVerifier returns its admin.
func startVerifier(t *testing.T) *servertest.Caller {
	return binarytest.Serve(t, t.TempDir(), "--database-url", pgtest.URL(t)).Admin
}

// A company is a deployer with a pinned key and a running sidecar.
type company struct {
	name, key               string
	partnerURL, certificate string
	sidecar                 *binarytest.Server
	token                   string
}

// newCompany has a new key, which is not pinned, and no sidecar yet.
func newCompany(t testing.TB, name string) *company {
	c := &company{name: name, key: filepath.Join(t.TempDir(), "key")}
	run(t, binarytest.Command(t, "attest", "keygen", "--out", c.key))
	return c
}

// enrolCompany has a pinned key, and no sidecar yet.
func enrolCompany(t *testing.T, admin *servertest.Caller, name string) *company {
	c := newCompany(t, name)
	admin.Do("POST", "/admin/keys", object{"deployer": name, "public_key": string(must.Get(os.ReadFile(c.key + ".pub")))}).Want(http.StatusCreated)
	return c
}

// startCompany's sidecar can ask those parents for consent.
func startCompany(t *testing.T, admin *servertest.Caller, name string, parents ...*company) *company {
	dir := datadir.Dir(t.TempDir())
	c := enrolCompany(t, admin, name)
	c.certificate = dir.Path("tls.crt")
	run(t, exec.Command("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN="+name,
		"-addext", "subjectAltName=IP:127.0.0.1", "-keyout", dir.Path("tls.key"), "-out", c.certificate))
	c.serve(t, parents, "--partner-listen", "127.0.0.1:0", "--tls-cert", c.certificate, "--tls-key", dir.Path("tls.key"))
	c.partnerURL = c.sidecar.AwaitLog(regexp.MustCompile(`partner_url=(\S+)\s`))[1]
	return c
}

func (c *company) serve(t testing.TB, parents []*company, flags ...string) {
	dir := datadir.Dir(t.TempDir())
	flags = append([]string{"serve", "--key", c.key, "--deployer", c.name, "--listen", "127.0.0.1:0", "--token-file", dir.Path("token")}, flags...)
	for _, parent := range parents {
		flags = append(flags, "--partner", parent.name+"="+parent.partnerURL, "--partner-ca", parent.name+"="+parent.certificate)
	}
	c.sidecar = binarytest.Start(t, binarytest.Command(t, "attest", flags...), string(dir))
	c.token = must.Get(dir.Read("token"))
}

func (c *company) stop(t testing.TB) {
	t.Helper()
	http.DefaultClient.CloseIdleConnections() // A connection that was never used would delay the stop.
	if err := c.sidecar.Stop(); err != nil {
		t.Errorf("the sidecar did not stop cleanly: %v", err)
	}
}

// An answer has the members that these tests read, from any route of a sidecar.
type answer struct {
	Bundle     *attest.Chain  `json:"bundle"`
	ReceiptID  string         `json:"receipt_id"`
	OutputSalt string         `json:"output_salt"`
	Delegation jsontext.Value `json:"delegation"`
	Grant      string         `json:"grant"`
	Detail     string         `json:"detail"`
}

func (c *company) post(t testing.TB, path string, body object, wantStatus int) (a answer) {
	t.Helper()
	request := must.Get(http.NewRequestWithContext(t.Context(), http.MethodPost, c.sidecar.URL+path, bytes.NewReader(must.Get(json.Marshal(body)))))
	request.Header.Set("Authorization", "Bearer "+c.token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if err := json.UnmarshalRead(response.Body, &a); err != nil || response.StatusCode != wantStatus {
		t.Fatalf("%s answered %d, want %d: %s (%v)", path, response.StatusCode, wantStatus, a.Detail, err)
	}
	return a
}

func signing(system, output string, parent *attest.Chain, grant string) object {
	return object{"system_id": system, "output": output, "parent": parent, "grant": grant}
}

func (c *company) sign(t *testing.T, system, output string, parent *attest.Chain, grant string) *attest.Chain {
	t.Helper()
	return c.post(t, "/sign", signing(system, output, parent, grant), http.StatusOK).Bundle
}

func (c *company) grant(t *testing.T, parent *attest.Chain, deployer, system string) string {
	t.Helper()
	return c.post(t, "/grants", object{"parent": parent, "deployer": deployer, "system_id": system}, http.StatusOK).Grant
}

// links lists each receipt's deployer and how its edge was approved.
func links(verdict api.Verdict) (described []string) {
	for _, link := range verdict.Chain {
		described = append(described, link.Deployer+" "+string(link.Consent))
	}
	return described
}

func wantAccepted(t *testing.T, verdict api.Verdict) {
	t.Helper()
	if !verdict.Accepted {
		t.Fatalf("rejected as %s: %s", verdict.Reason, verdict.Detail)
	}
}
