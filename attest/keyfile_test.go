package attest_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/verifierd/verifierd/attest"
)

func TestOpenSSHKeys(t *testing.T) {
	key := newKey()
	text := pem.EncodeToMemory(must(ssh.MarshalPrivateKey(key, "a comment")))
	if !key.Equal(must(attest.ParsePrivateKey(text))) {
		t.Error("another key was read")
	}
	locked := pem.EncodeToMemory(must(ssh.MarshalPrivateKeyWithPassphrase(key, "", []byte("word"))))
	wantError(t, errorOf(attest.ParsePrivateKey(locked)), "passphrase")
}

func pemOf(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func jwkOf(seed []byte, public any) string {
	encode := base64.RawURLEncoding.EncodeToString
	return fmt.Sprintf(`{"kty":"OKP","crv":"Ed25519","d":%q,"x":%q}`, encode(seed), encode(public.(ed25519.PublicKey)))
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	key := newKey()
	der := must(x509.MarshalPKCS8PrivateKey(key))
	certificate := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key))
	text, jwk := pemOf("PRIVATE KEY", der), jwkOf(key.Seed(), key.Public())
	load := func(content string) (*attest.Signer, error) {
		path := filepath.Join(t.TempDir(), "key")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return attest.LoadSigner("acme", path)
	}
	for name, content := range map[string]string{
		"DER":                   string(der),
		"a JWK":                 jwk,
		"a JWK set":             "\uFEFF" + `{"keys": [` + jwk + "]}\r\n",
		"indented":              "key: |\n    " + strings.ReplaceAll(text, "\n", "\r\n    "),
		"CR line ends":          strings.ReplaceAll(text, "\n", "\r"),
		"escaped":               strings.ReplaceAll(text, "\n", `\n`),
		"escaped and quoted":    `"` + strings.ReplaceAll(text, "\n", `\r\n`) + `"`,
		"after its certificate": pemOf("CERTIFICATE", certificate) + text,
	} {
		if signer, err := load(content); err != nil || !signer.PublicKey().Equal(key.Public()) {
			t.Errorf("%s gave an error or another key: %v", name, err)
		}
	}
	for content, want := range map[string]string{
		string(certificate):               "a certificate",
		pemOf("CERTIFICATE", certificate): "a certificate",
		pemOf("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(key.Public()))):     "a public key",
		string(ssh.MarshalAuthorizedKey(must(ssh.NewPublicKey(key.Public())))): "a public key",
		strings.Replace(jwk, `"d"`, `"kid"`, 1):                                "a public key",
		text + text:                                                            "several keys",
		strings.Replace(text, "\n", "\n!", 1) + text:                           "several keys",
		strings.TrimSpace(text) + text:                                         "several keys",
		`{"keys":[` + jwk + "," + jwk + "]}":                                   "several keys",
		pemOf("ENCRYPTED PRIVATE KEY", der):                                    "openssl pkey",
		pemOf("secret PRIVATE KEY", der):                                       "not an Ed25519 private key",
		`{"kty":"secret"}`:                                                     "not an Ed25519 private key",
		`{"keys":[]}`:                                                          "not an Ed25519 private key",
		"":                                                                     "not an Ed25519 private key",
		jwkOf(key.Seed(), newKey().Public()):                                   "Ed25519 private key",
		jwkOf(key.Seed()[:31], key.Public()):                                   "Ed25519 private key",
	} {
		_, err := load(content)
		if wantError(t, err, want); err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("the error quotes the file: %v", err)
		}
	}
}

func FuzzParsePrivateKey(f *testing.F) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	der := must(x509.MarshalPKCS8PrivateKey(key))
	for _, seed := range []string{string(der), pemOf("PRIVATE KEY", der), `{"keys":[` + jwkOf(key.Seed(), key.Public()) + "]}"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if key, err := attest.ParsePrivateKey(text); err == nil && !ed25519.Verify(key.Public().(ed25519.PublicKey), text, ed25519.Sign(key, text)) {
			t.Error("the key's signature does not verify")
		}
	})
}

func TestAKeyGivenAsItsPathIsNotEchoed(t *testing.T) {
	_, err := attest.LoadSigner("acme", "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----")
	if wantError(t, err, "in place of a file's name"); err != nil && strings.Contains(err.Error(), "c2VjcmV0") {
		t.Errorf("the error holds the key: %v", err)
	}
}
