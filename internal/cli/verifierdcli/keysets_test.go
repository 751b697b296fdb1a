package verifierdcli_test

import (
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/doctest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestPartnerKeysGuide(t *testing.T) {
	dir := t.TempDir()
	host := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, filepath.Join(dir, "jwks.json")) }))
	defer host.Close()
	s := servertest.Start(t, func(config *server.Config) {
		config.KeySets.RootCAs = x509.NewCertPool()
		config.KeySets.RootCAs.AddCert(host.Certificate())
	})
	steps := doctest.Read(t, "../../../docs/partner-keys.md").Code(t, "sh")
	// An export with a suspended key must fail an offline check, and apply without changing anything.
	script := strings.Replace(strings.Join(steps, "\n"), "next=$(", `verifierd keys export > keys.json
verifierd keys apply keys.json
echo text > text.txt
attest sign --key globex-2.key --deployer globex --system writer --output text.txt > bundle.json
verifierd verify --offline --keys keys.json bundle.json --output text.txt 2>&1 || true
next=$(`, 1) + "\nverifierd verify bundle.json --output text.txt\nverifierd key-sets list\nverifierd key-sets unfollow globex\nverifierd key-sets list\n"
	printed := doctest.Shell(t, dir, script, "VERIFIERD_URL="+s.URL, "VERIFIERD_TOKEN="+s.Admin.Token, "URL="+host.URL)
	wantMatch(t, printed, `(?s)awaits approval.*is revoked at this verifier.*leaked at.*stays suspended.*no changes.*key_revoked.*is suspended.*`+
		`status +active\n.*system +writer.*endorsed by.*accepted.*globex +checked .*DETAIL\n$`)
}
