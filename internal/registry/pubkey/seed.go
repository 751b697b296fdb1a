package pubkey

import (
	"crypto/ed25519"
	"errors"
	"fmt"

	"filippo.io/edwards25519"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

var errMaybeSeed = errors.New("is not a public key that any private key has: it may be a private seed, so keep it secret")

// checkNotSeed catches most private seeds that are offered as bare public
// keys. Both are 32 bytes, but every real public key lies in the curve's
// subgroup of prime order, and only one random string in 16 does.
func checkNotSeed(key api.PublicKey) error {
	point, err := new(edwards25519.Point).SetBytes(key[:])
	if err != nil {
		return errMaybeSeed
	}
	one, _ := edwards25519.NewScalar().SetCanonicalBytes(append([]byte{1}, make([]byte, 31)...)) // cannot fail
	// The scalar -1 is the subgroup's order minus one, so multiplying by it negates exactly the
	// points of that subgroup.
	product := new(edwards25519.Point).ScalarMult(edwards25519.NewScalar().Negate(one), point)
	if product.Equal(new(edwards25519.Point).Negate(point)) != 1 {
		return errMaybeSeed
	}
	return nil
}

// CheckID fails unless the key has the id that its owner gave. If id is nil, any key passes. An
// error's text completes a sentence that starts with the key's name.
func CheckID(key api.PublicKey, id *receipt.KeyID) error {
	if id == nil || *id == receipt.KeyIDOf(key[:]) {
		return nil
	}
	if *id == receipt.KeyIDOf(ed25519.NewKeyFromSeed(key[:]).Public().(ed25519.PublicKey)) {
		return errPrivate
	}
	return fmt.Errorf("is not the public key with the id %s", id)
}
