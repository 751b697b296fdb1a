package attest_test

import (
	"encoding/pem"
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
