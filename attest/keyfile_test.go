package attest_test

import (
	"encoding/pem"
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

func TestAKeyGivenAsItsPathIsNotEchoed(t *testing.T) {
	_, err := attest.LoadSigner("acme", "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----")
	if wantError(t, err, "in place of a file's name"); err != nil && strings.Contains(err.Error(), "c2VjcmV0") {
		t.Errorf("the error holds the key: %v", err)
	}
}
