// Package attesttest runs the verifier's checks in process, so that tests of the
// signer can assert that what it issues would be accepted.
package attesttest

import (
	"crypto/ed25519"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// MisreadNumbers returns JSON numbers that strconv.ParseFloat reads as another value than other languages do.
func MisreadNumbers() []string {
	return []string{
		"1" + strings.Repeat("0", 800) + "e-797",
		"0." + strings.Repeat("0", 99_999) + "1e100003",
	}
}

// Consumer is a verifier in process, with its pinned keys and its replay state.
type Consumer struct {
	// Name is the consumer's name, which a leaf's audience must include.
	Name string
	// Expect, if set, is what the consumer demands of each bundle.
	Expect *api.Expect

	facts verify.Facts
	state *verify.State
}

// NewConsumer returns a consumer that has pinned the signers' current keys.
func NewConsumer(signers ...*attest.Signer) *Consumer {
	c := &Consumer{Name: "billing", state: verify.NewState(0)}
	for _, signer := range signers {
		c.Pin(signer.Deployer(), signer.PublicKey())
	}
	return c
}

// Pin trusts a key for a deployer. The caller may narrow the returned key's scope or
// validity period.
func (c *Consumer) Pin(deployer string, key ed25519.PublicKey) *api.Key {
	pinned := &api.Key{KeyID: receipt.KeyIDOf(key), Deployer: deployer, PublicKey: api.PublicKey(key), Status: api.StatusActive}
	c.facts.Keys = append(c.facts.Keys, pinned)
	return pinned
}

// Accept encodes the chain as JSON and checks it as AcceptJSON does. It also gives
// the leaf's salt, if the chain has it.
func (c *Consumer) Accept(chain *attest.Chain, output string) error {
	bundle, err := chain.MarshalJSON()
	if err != nil {
		return err
	}
	return c.accept(bundle, output, chain.OutputSalt())
}

// AcceptJSON runs every check on a bundle. The error of a rejection starts with its reason.
func (c *Consumer) AcceptJSON(text []byte, output string) error {
	return c.accept(text, output, nil)
}

func (c *Consumer) accept(text []byte, output string, salt *receipt.Salt) error {
	bundle, err := receipt.ParseBundle(text)
	if err != nil {
		return err
	}
	verifier := verify.Verifier{Limits: verify.DefaultLimits}
	request := &verify.Request{
		Bundle: bundle, Outputs: []verify.Output{verify.OutputOf(len(bundle.Chain)-1, []byte(output))},
		Consumer: c.Name, Now: time.Now(), Expect: c.Expect,
	}
	request.Outputs[0].Salt = salt
	if c.Expect == nil && bundle.Chain.Leaf().Segment != nil { // A stream's reader asks for pieces in the same way.
		request.Expect = &api.Expect{BindingScope: new(receipt.PerNTokens)}
	}
	result := verifier.Judge(request, c.facts.Registry())
	if result.Valid {
		outcome := verifier.Spend(request, uuid.New(), "").Decide(c.state)
		if outcome.Kind == verify.Accepted {
			return nil
		}
		result = outcome.Rejection
	}
	return fmt.Errorf("%s at %d: %s", result.Reason, result.Position, result.Detail)
}
