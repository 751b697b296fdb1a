package keyset

import (
	"bytes"
	"crypto/ed25519"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

var (
	oldKey = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, 32))
	newKey = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{2}, 32))
)

func example() *Set {
	endorsement := api.Endorsement{Deployer: "globex", ExpiresAt: time.Unix(1800000000, 5), OverlapSeconds: new(uint32(60))}
	return &Set{
		Keys:        []Key{{Public: PublicKeyOf(oldKey)}, {PublicKeyOf(newKey), must.Get(Endorse(endorsement, newKey, oldKey))}},
		Revocations: []api.RevocationStatement{*must.Get(Revoke(oldKey, "lost"))},
	}
}

// Statements are kept offline for years, so their bytes must never change.
func TestTheSignedBytesAreAsDocumented(t *testing.T) {
	set := example()
	endorsed := fmt.Sprintf("verifierd.key-endorsement.v1\n%x\n%x\n1800000000\n60\nglobex", newKey.Public(), oldKey.Public())
	if !bytes.Equal(set.Keys[1].Endorsement.EndorserSignature[:], ed25519.Sign(oldKey, []byte(endorsed))) {
		t.Error("an endorsement signs other bytes")
	}
	if !bytes.Equal(set.Revocations[0].Signature[:], ed25519.Sign(oldKey, fmt.Appendf(nil, "verifierd.key-revocation.v1\n%x\nlost", oldKey.Public()))) {
		t.Error("a revocation statement signs other bytes")
	}
}

func TestAnotherLibraryReadsTheSet(t *testing.T) {
	var read jose.JSONWebKeySet
	must.Do(json.Unmarshal(must.Get(example().Marshal()), &read))
	if keys := read.Key(IDOf(PublicKeyOf(newKey)).String()); len(keys) != 1 || !newKey.Public().(ed25519.PublicKey).Equal(keys[0].Key) {
		t.Errorf("got %+v", read)
	}
}

func TestABadEntryCostsOnlyItself(t *testing.T) {
	private := must.Get(json.Marshal(&jose.JSONWebKey{Key: newKey}))
	text := strings.Replace(string(must.Get(example().Marshal())), `"keys": [`, `"keys": [7, {"kty": "RSA"}, `+string(private)+",", 1)
	set := must.Get(Parse([]byte(text)))
	if len(set.Faults) != 3 || !strings.Contains(set.Faults[2].Error(), "private key") {
		t.Errorf("the faults are %v", set.Faults)
	}
	set.Faults = nil
	if !reflect.DeepEqual(set, example()) {
		t.Errorf("got %+v", set)
	}
	if _, err := Parse([]byte(`{"keys":[` + strings.Repeat("1,", MaxEntries) + `1]}`)); err == nil {
		t.Error("too many entries were read")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(must.Get(example().Marshal()))
	f.Fuzz(func(t *testing.T, text []byte) {
		set, err := Parse(text)
		if err != nil {
			return
		}
		for _, key := range set.Keys {
			if e := key.Endorsement; e != nil && (e.Key != key.Public || CheckEndorsement(e) != nil) {
				t.Fatalf("a bad endorsement was kept: %+v", e)
			}
		}
		for _, statement := range set.Revocations {
			must.Do(CheckRevocation(&statement))
		}
	})
}
