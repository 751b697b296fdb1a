package verifierdcli

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/edwards25519"
	"golang.org/x/crypto/ssh"

	"github.com/verifierd/verifierd/internal/registry/pubkey"
	"github.com/verifierd/verifierd/receipt"
)

func TestPrivateKeysStayOnTheMachine(t *testing.T) {
	listener := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s was called", r.URL) }))
	defer listener.Close()
	t.Setenv("VERIFIERD_URL", listener.URL)
	t.Setenv("VERIFIERD_TOKEN", "token")

	// seedThat finds a seed that is a point of the curve, and does or does not look like a public key.
	seedThat := func(passes bool) []byte {
		for seed := sha256.Sum256(nil); ; seed = sha256.Sum256(seed[:]) {
			if _, err := new(edwards25519.Point).SetBytes(seed[:]); err != nil {
				continue
			}
			if _, err := pubkey.Parse(hex.EncodeToString(seed[:])); (err == nil) == passes {
				return seed[:]
			}
		}
	}
	private := ed25519.NewKeyFromSeed(seedThat(false))
	der, _ := x509.MarshalPKCS8PrivateKey(private)
	openSSH, _ := ssh.MarshalPrivateKey(private, "")
	encode := base64.RawURLEncoding.EncodeToString
	refused := func(content, secret, want string, args ...string) {
		t.Helper()
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		root := newRoot()
		root.SetOut(new(bytes.Buffer))
		root.SetArgs(append(args, path))
		if err := root.Execute(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s gave %v", args, err)
		}
	}
	for _, text := range []string{
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})),
		string(pem.EncodeToMemory(openSSH)),
		fmt.Sprintf(`{"kty": "OKP", "crv": "Ed25519", "d": %q, "x": %q}`, encode(private.Seed()), encode(private[32:])),
		hex.EncodeToString(private),
		hex.EncodeToString(private.Seed()),
	} {
		refused(text, text[len(text)/2:], "keep it secret", "keys", "pin", "acme")
		refused(fmt.Sprintf(`{"keys": [{"deployer": "acme", "public_key": %q}]}`, text), text[len(text)/2:], "keep it secret", "keys", "apply")
	}

	lookalike := seedThat(true)
	id := receipt.KeyIDOf(ed25519.NewKeyFromSeed(lookalike)[32:])
	padded := base64.URLEncoding.EncodeToString(lookalike)
	refused(padded, padded, "is a private key", "keys", "pin", "acme", "--key-id", id.String())
}
