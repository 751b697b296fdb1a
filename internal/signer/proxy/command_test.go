package proxy_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/doctest"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

// install writes the manual's configuration with its key and tokens, and returns its path. The
// replacements are old and new text in turn.
func (w *world) install(deployer, agentURL string, replacements ...string) string {
	directory := w.t.TempDir()
	key := filepath.Join(directory, "globex.key")
	must.Do(binarytest.Command(w.t, "attest", "keygen", "--out", key).Run())
	signer := must.Get(attest.LoadSigner(deployer, key))
	must.Get(w.admin.PinKey(w.t.Context(), api.PinKey{Deployer: deployer, PublicKey: must.Get(json.Marshal(api.PublicKey(signer.PublicKey())))}))
	text := strings.NewReplacer(append(replacements,
		"deployer: globex", "deployer: "+deployer, "http://127.0.0.1:8080", w.verifier.URL, "http://127.0.0.1:9000", agentURL,
		":8480", ":0", ":8481", ":0",
	)...).Replace(doctest.Read(w.t, "../../../docs/proxy.md").Code(w.t, "yaml")[0])
	for name, content := range map[string]string{"proxy.yaml": text, "writer-in.token": w.consumer().Token, "writer-out.token": w.consumer().Token} {
		must.Do(os.WriteFile(filepath.Join(directory, name), []byte(content), 0o600))
	}
	return filepath.Join(directory, "proxy.yaml")
}

// startCommand runs the installed program.
func (w *world) startCommand(config string) (*node, *binarytest.Server) {
	process := binarytest.Start(w.t, binarytest.Command(w.t, "attest", "proxy", "--config", config), w.t.TempDir())
	urls := process.AwaitLog(regexp.MustCompile(` url=(\S+) outbound_url=(\S+) `))
	return &node{t: w.t, url: urls[1], outbound: urls[2]}, process
}

func TestCommandServesTheManualsFileOverTLS(t *testing.T) {
	w := newWorld(t)
	config := w.install("globex", startAgent(t, echo).url, "inbound:\n", "inbound:\n  tls_cert: tls.crt\n  tls_key: tls.key\n")
	openssl := exec.Command("openssl", strings.Fields("req -x509 -newkey ed25519 -nodes -subj /CN=globex -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt")...)
	openssl.Dir = filepath.Dir(config)
	must.Do(openssl.Run())
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must.Get(os.ReadFile(filepath.Join(openssl.Dir, "tls.crt"))))
	secure := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}

	n, process := w.startCommand(config)
	card := must.Get(agentcard.NewResolver(secure).Resolve(t.Context(), n.url))
	writer := must.Get(a2aclient.NewFromCard(t.Context(), card, a2aclient.WithJSONRPCTransport(secure)))
	answer := must.Get(writer.SendMessage(t.Context(), w.delegated(ask("draft"))))
	wantEqual(t, "answer", textOf(answer.(*a2a.Message)), "re: draft")
	wantEqual(t, "deployer", w.accept(answer).Leaf().Deployer, "globex")
	must.Do(process.Stop())
}

func TestCommandNamesAMistakeInItsFile(t *testing.T) {
	w := newWorld(t)
	for _, c := range []struct{ old, new, want string }{
		{"expect:", "expects:", "expects"},
		{"parent_deployer", "parent", "parent"},
		{"max_hops", "hops", "hops"},
		{"lifetime: 1h", "lifetime: 1 hour", "positive duration"},
		{"key: globex.key", "key: missing.key", "that key names"},
		{"127.0.0.1:8481\n", "0.0.0.0:0\n", "outbound.listen: 0.0.0.0:0 is not a loopback address"},
	} {
		output, err := binarytest.Command(t, "attest", "proxy", "--config", w.install("globex", "http://127.0.0.1:9000", c.old, c.new)).CombinedOutput()
		if err == nil || !strings.Contains(string(output), c.want) {
			t.Errorf("with %q: %v: %s", c.new, err, output)
		}
	}
}
