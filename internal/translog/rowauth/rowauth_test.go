package rowauth

import (
	"crypto/ed25519"
	"encoding/hex"
	"testing"
)

func logKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(append(make([]byte, 31), seed))
}

func TestAMACHoldsOnlyForItsKeyNameKindAndFields(t *testing.T) {
	key := Derive(logKey(1), "verifierd/a")
	mac := key.MAC(Event, []byte("ab"), []byte("c"))
	if !key.Valid(mac, Event, []byte("ab"), []byte("c")) {
		t.Fatal("the key refuses its own MAC")
	}
	for name, valid := range map[string]bool{
		"another log key":  Derive(logKey(2), "verifierd/a").Valid(mac, Event, []byte("ab"), []byte("c")),
		"another database": Derive(logKey(1), "verifierd/b").Valid(mac, Event, []byte("ab"), []byte("c")),
		"another kind":     key.Valid(mac, Session, []byte("ab"), []byte("c")),
		"moved boundary":   key.Valid(mac, Event, []byte("a"), []byte("bc")),
		"no MAC":           key.Valid(nil, Event, []byte("ab"), []byte("c")),
		"a prefix":         key.Valid(mac[:16], Event, []byte("ab"), []byte("c")),
	} {
		if valid {
			t.Errorf("the MAC is valid with %s", name)
		}
	}
}

// Stored rows must stay valid, so the derivation and the encoding must never change.
// The expected value was computed with Python's hmac module.
func TestTheMACIsStable(t *testing.T) {
	const want = "88a472342c6682d0de5f2d2bc16e30603b8375e1822c4927389df208a0fc0374"
	if got := hex.EncodeToString(Derive(logKey(1), "verifierd/a").MAC(Event, Int(7), []byte("x"))); got != want {
		t.Errorf("the MAC is %s, want %s", got, want)
	}
}
