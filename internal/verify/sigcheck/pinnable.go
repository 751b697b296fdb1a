package sigcheck

import (
	"bytes"
	"errors"

	"filippo.io/edwards25519"
)

// CheckPinnable returns an error for a public key that cannot identify one signer.
// It refuses bytes that are not a point on the curve, a non-canonical encoding of a
// point, and a point of small order, under which anyone can make valid signatures.
func CheckPinnable(key [32]byte) error {
	point, err := new(edwards25519.Point).SetBytes(key[:])
	if err != nil {
		return errors.New("the public key is not a point on the Ed25519 curve")
	}
	if !bytes.Equal(point.Bytes(), key[:]) {
		return errors.New("the public key is not canonically encoded")
	}
	if point.MultByCofactor(point).Equal(edwards25519.NewIdentityPoint()) == 1 {
		return errors.New("the public key has small order, so anyone could sign for it")
	}
	return nil
}
