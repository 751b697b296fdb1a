package receipt

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// ErrTooManyReceipts reports a bundle of more than MaxReceipts.
var ErrTooManyReceipts = fmt.Errorf("a bundle may hold at most %d receipts, auxiliary chains included", MaxReceipts)

// Chain is receipts from root to leaf.
type Chain []*Receipt

// Leaf returns the last receipt, or nil for an empty chain.
func (c Chain) Leaf() *Receipt {
	if len(c) == 0 {
		return nil
	}
	return c[len(c)-1]
}

// UnmarshalJSON reads a list of receipts, of which any, even a null, may be malformed.
func (c *Chain) UnmarshalJSON(data []byte) error {
	d, err := validate(data)
	if err != nil {
		return err
	}
	defer d.close()
	*c, err = readChain(d, "a chain", new(MaxReceipts))
	return err
}

// Bundle is what a producer hands on: a chain, and the branches that join it.
type Bundle struct {
	Chain           Chain
	AuxiliaryChains []Chain
}

// ParseBundle reads a bundle, and refuses one that holds a malformed receipt.
func ParseBundle(data []byte) (*Bundle, error) {
	b := new(Bundle)
	if err := b.UnmarshalJSON(data); err != nil {
		return nil, err
	}
	if err := b.Err(); err != nil {
		return nil, err
	}
	return b, nil
}

// UnmarshalJSON reads a bundle. Unlike ParseBundle it keeps malformed
// receipts, so that a verifier can give its verdict on them.
func (b *Bundle) UnmarshalJSON(data []byte) error {
	d, err := validate(data)
	if err != nil {
		return err
	}
	return b.read(d)
}

// UnmarshalJSONFrom is UnmarshalJSON, less a second validation when the decoder is strict.
func (b *Bundle) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	value, err := dec.ReadValue()
	if err != nil {
		return err
	}
	duplicates, _ := json.GetOption(dec.Options(), jsontext.AllowDuplicateNames)
	invalidText, _ := json.GetOption(dec.Options(), jsontext.AllowInvalidUTF8)
	if duplicates || invalidText {
		return b.UnmarshalJSON(value)
	}
	return b.read(openDocument(string(value)))
}

func (b *Bundle) read(d *document) (err error) {
	defer d.close()
	*b = Bundle{}
	if !d.enter('{') {
		return errors.New(`a bundle must be an object with the member "chain"`)
	}
	room := MaxReceipts
	for err == nil && d.more() {
		switch key := d.key(); key {
		case "chain":
			b.Chain, err = readChain(d, key, &room)
		case "auxiliary_chains":
			b.AuxiliaryChains, err = readAuxiliaryChains(d, &room)
		default:
			err = fmt.Errorf("a bundle has only chain and auxiliary_chains, not %.64q", key)
		}
	}
	if err == nil && len(b.Chain) == 0 {
		err = errors.New("a bundle's chain must hold at least one receipt")
	}
	return err
}

func readAuxiliaryChains(d *document, room *int) (chains []Chain, err error) {
	if !d.enter('[') {
		if d.next().isNull() {
			return nil, nil
		}
		return nil, errors.New("auxiliary_chains must be a list of chains")
	}
	for d.more() {
		chain, err := readChain(d, "each of auxiliary_chains", room)
		if err != nil {
			return nil, err
		}
		if len(chain) == 0 {
			return nil, errors.New("each of auxiliary_chains must hold at least one receipt")
		}
		chains = append(chains, chain)
	}
	return chains, nil
}

func readChain(d *document, what string, room *int) (chain Chain, err error) {
	if !d.enter('[') {
		return nil, fmt.Errorf("%s must be a list of receipts", what)
	}
	for d.more() {
		if *room--; *room < 0 {
			return nil, ErrTooManyReceipts
		}
		r := new(Receipt)
		r.readEnvelope(d)
		chain = append(chain, r)
	}
	return chain, nil
}

// MainChain stands for the main chain where an auxiliary chain's index would.
const MainChain = -1

// Chains yields the auxiliary chains with their indexes, and then MainChain:
// the order in which they are checked.
func (b *Bundle) Chains() iter.Seq2[int, Chain] {
	return func(yield func(int, Chain) bool) {
		for i, chain := range b.AuxiliaryChains {
			if !yield(i, chain) {
				return
			}
		}
		yield(MainChain, b.Chain)
	}
}

// Receipts yields every receipt, in the order of Chains.
func (b *Bundle) Receipts() iter.Seq[*Receipt] {
	return func(yield func(*Receipt) bool) {
		for _, chain := range b.Chains() {
			for _, r := range chain {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// Err returns the fault of the first malformed receipt, or nil.
func (b *Bundle) Err() error {
	for index, chain := range b.Chains() {
		for position, r := range chain {
			if err := r.Err(); err != nil && index == MainChain {
				return fmt.Errorf("receipt %d: %w", position, err)
			} else if err != nil {
				return fmt.Errorf("auxiliary chain %d, receipt %d: %w", index, position, err)
			}
		}
	}
	return nil
}

// RefuseMember makes each receipt malformed whose payload has this member, even
// as a null. That is how a verifier from before the member existed read the bundle.
func (b *Bundle) RefuseMember(name string) {
	quoted := []byte(`"` + name + `":`)
	for r := range b.Receipts() {
		if r.Err() != nil || !bytes.Contains(r.signed, quoted) {
			continue
		}
		// The match may have been inside attributes or arguments.
		d := openDocument(string(r.signed))
		if d.next().member(name).node != nil {
			r.fault = fmt.Errorf("payload has the unknown member %q", name)
		}
		d.close()
	}
}

// AppendJSON appends the bundle, with each receipt as it was presented.
func (b *Bundle) AppendJSON(dst []byte) []byte {
	size := 64
	for r := range b.Receipts() {
		size += len(r.envelope) + 3
	}
	dst = appendChain(append(slices.Grow(dst, size), `{"chain":`...), b.Chain)
	if len(b.AuxiliaryChains) > 0 {
		dst = appendList(append(dst, `,"auxiliary_chains":`...), b.AuxiliaryChains, appendChain)
	}
	return append(dst, '}')
}

// MarshalJSON is AppendJSON.
func (b Bundle) MarshalJSON() ([]byte, error) { return b.AppendJSON(nil), nil }

func appendChain(dst []byte, chain Chain) []byte {
	return appendList(dst, chain, func(dst []byte, r *Receipt) []byte { return append(dst, r.envelope...) })
}
