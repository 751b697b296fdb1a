package pubkey

import (
	"crypto/ed25519"
	"crypto/sha256"
	"testing"

	"github.com/verifierd/verifierd/api"
)

func TestCheckNotSeed(t *testing.T) {
	const keys = 256
	missed := 0
	for i := range keys {
		seed := sha256.Sum256([]byte{byte(i)})
		if err := checkNotSeed(api.PublicKey(ed25519.NewKeyFromSeed(seed[:])[32:])); err != nil {
			t.Fatalf("a real public key %v", err)
		}
		if checkNotSeed(seed) == nil {
			missed++
		}
	}
	if missed > keys/8 {
		t.Errorf("%d of %d seeds passed for public keys, and one in 16 should", missed, keys)
	}
}
