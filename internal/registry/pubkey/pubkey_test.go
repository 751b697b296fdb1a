package pubkey

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/verifierd/verifierd/internal/testkit/must"
)

// keyEndingIn returns a key whose public half ends in this byte.
func keyEndingIn(last byte) (ed25519.PublicKey, ed25519.PrivateKey) {
	for seed := sha256.Sum256(nil); ; seed = sha256.Sum256(seed[:]) {
		private := ed25519.NewKeyFromSeed(seed[:])
		if public := private.Public().(ed25519.PublicKey); public[31] == last {
			return public, private
		}
	}
}

func asPEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func asJWK(public ed25519.PublicKey) string {
	return fmt.Sprintf(`{"kty": "OKP", "crv": "Ed25519", "kid": "spring", "x": %q}`, base64.RawURLEncoding.EncodeToString(public))
}

func formsOf(public ed25519.PublicKey) map[string]string {
	der := must.Get(x509.MarshalPKIXPublicKey(public))
	text := asPEM("PUBLIC KEY", der)
	return map[string]string{
		"PEM":                   text,
		"PEM indented":          "    " + strings.ReplaceAll(text, "\n", "\n    "),
		"PEM with tabs":         "\t" + strings.ReplaceAll(text, "\n", "\r\n\t"),
		"PEM with CR":           strings.ReplaceAll(text, "\n", "\r"),
		"PEM with escapes":      strings.ReplaceAll(text, "\n", `\n`),
		"PEM with CRLF escapes": strings.ReplaceAll(text, "\n", `\r\n`),
		"DER":                   string(der),
		"DER in base64":         base64.StdEncoding.EncodeToString(der),
		"DER in hex":            hex.EncodeToString(der),
		"OpenSSH":               string(ssh.MarshalAuthorizedKey(must.Get(ssh.NewPublicKey(public)))),
		"JWK":                   asJWK(public),
		"JWK set":               `{"keys": [` + asJWK(public) + `]}`,
		"hex":                   hex.EncodeToString(public),
		"base64":                base64.StdEncoding.EncodeToString(public),
		"base64url":             base64.URLEncoding.EncodeToString(public),
	}
}

func TestEveryFormGivesTheSameKey(t *testing.T) {
	for _, last := range []byte{'\n', ' ', 0xff} {
		public, _ := keyEndingIn(last)
		for name, text := range formsOf(public) {
			if key, err := Parse(text); err != nil || !bytes.Equal(key[:], public) {
				t.Errorf("%s gave %s and %v, want %x", name, key, err, public)
			}
		}
	}
}

func TestARefusalNamesWhatWasGiven(t *testing.T) {
	public, private := keyEndingIn(1)
	other, _ := keyEndingIn(2)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate := must.Get(x509.CreateCertificate(rand.Reader, template, template, public, private))
	sshCertificate := &ssh.Certificate{Key: must.Get(ssh.NewPublicKey(public)), CertType: ssh.UserCert, ValidPrincipals: []string{"acme"}}
	must.Do(sshCertificate.SignCert(rand.Reader, must.Get(ssh.NewSignerFromKey(private))))
	for name, c := range map[string]struct {
		text string
		want error
	}{
		"a certificate":          {asPEM("CERTIFICATE", certificate), errCertificate},
		"a certificate chain":    {strings.Repeat(asPEM("CERTIFICATE", certificate), 2), errCertificate},
		"a certificate in DER":   {string(certificate), errCertificate},
		"an OpenSSH certificate": {string(ssh.MarshalAuthorizedKey(sshCertificate)), errSSHCertificate},
		"an SSH2 export":         {"---- BEGIN SSH2 PUBLIC KEY ----\nAAAA\n---- END SSH2 PUBLIC KEY ----", errRFC4716},
		"a private key in DER":   {string(must.Get(x509.MarshalPKCS8PrivateKey(private))), errPrivate},
		"a private key in a set": {`{"keys": [{"d": "AA", ` + asJWK(public)[1:] + `]}`, errPrivate},
		"a set of two":           {`{"keys": [` + asJWK(public) + "," + asJWK(other) + `]}`, errSeveral},
		"an empty set":           {`{"keys": []}`, errEmptySet},
		"unpadded base64":        {base64.RawURLEncoding.EncodeToString(public), errUnpadded},
		"base58":                 {strings.Repeat("3vQB7B6MrGQ", 4)[:43], errUnpadded},
	} {
		if _, err := Parse(c.text); !errors.Is(err, c.want) {
			t.Errorf("%s gave %v, want %v", name, err, c.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	public, _ := keyEndingIn('\n')
	for _, text := range formsOf(public) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		key, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(key.String()); err != nil || again != key {
			t.Errorf("%q gave %s, which is read back as %s and %v", text, key, again, err)
		}
	})
}
