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

// Chain is a list of receipts from the root to the leaf, each the parent of the
// next.
type Chain []*Receipt

// Leaf returns the last receipt, or nil for an empty chain.
func (c Chain) Leaf() *Receipt {
	if len(c) == 0 {
		return nil
	}
	return c[len(c)-1]
}

// UnmarshalJSON reads a list of receipts. It keeps an item that is malformed, even a
// null, so check [Receipt.Err] on each.
func (c *Chain) UnmarshalJSON(data []byte) error {
	d, err := validate(data)
	if err != nil {
		return err
	}
	defer d.close()
	*c, err = readChain(d, "a chain", new(MaxReceipts))
	return err
}

// Bundle is what a producer sends with an output. Chain ends in the receipt that
// signs the output. AuxiliaryChains are other branches of work whose results the
// chain used.
type Bundle struct {
	Chain           Chain
	AuxiliaryChains []Chain
}

// ParseBundle reads a bundle from JSON. It returns an error if the JSON is not a
// bundle, has more than [MaxReceipts] receipts, or contains a malformed receipt. It
// checks neither signatures nor the links between receipts.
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

// UnmarshalJSONFrom is like [Bundle.UnmarshalJSON], but does not validate the JSON a
// second time if the decoder is already strict.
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

func (b *Bundle) read(d *document) error {
	defer d.close()
	*b = Bundle{}
	if !d.enter('{') {
		return errors.New(`a bundle must be an object with the member "chain"`)
	}
	remaining := MaxReceipts
	for d.more() {
		var err error
		switch key := d.key(); key {
		case "chain":
			b.Chain, err = readChain(d, key, &remaining)
		case "auxiliary_chains":
			b.AuxiliaryChains, err = readAuxiliaryChains(d, &remaining)
		default:
			err = fmt.Errorf("a bundle has only chain and auxiliary_chains, not %.64q", key)
		}
		if err != nil {
			return err
		}
	}
	if len(b.Chain) == 0 {
		return errors.New("a bundle's chain must hold at least one receipt")
	}
	return nil
}

func readAuxiliaryChains(d *document, remaining *int) (chains []Chain, err error) {
	if !d.enter('[') {
		if d.next().isNull() {
			return nil, nil
		}
		return nil, errors.New("auxiliary_chains must be a list of chains")
	}
	for d.more() {
		chain, err := readChain(d, "each of auxiliary_chains", remaining)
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

// readChain reads a list of receipts, and subtracts their number from remaining,
// which is how many more the bundle may hold. Errors call the list what.
func readChain(d *document, what string, remaining *int) (chain Chain, err error) {
	if !d.enter('[') {
		return nil, fmt.Errorf("%s must be a list of receipts", what)
	}
	for d.more() {
		if *remaining == 0 {
			return nil, ErrTooManyReceipts
		}
		*remaining--
		r := new(Receipt)
		r.readEnvelope(d)
		chain = append(chain, r)
	}
	return chain, nil
}

// MainChain is the index that [Bundle.Chains] gives the main chain. Auxiliary chains
// are numbered from 0.
const MainChain = -1

// Chains yields each auxiliary chain with its index, and then the main chain with
// the index [MainChain]. A verifier checks them in this order.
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

// Err returns an error that locates and describes the first malformed receipt, or
// nil if all are well formed.
func (b *Bundle) Err() error {
	for index, chain := range b.Chains() {
		for position, r := range chain {
			err := r.Err()
			if err == nil {
				continue
			}
			if index == MainChain {
				return fmt.Errorf("receipt %d: %w", position, err)
			}
			return fmt.Errorf("auxiliary chain %d, receipt %d: %w", index, position, err)
		}
	}
	return nil
}

// RefuseMember marks as malformed each receipt whose payload has this member, even
// with a null value. An auditor uses it to read the bundle as a verifier did before
// that member was added to the format.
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

// AppendJSON appends the bundle's JSON to dst. Each receipt keeps the exact text
// that it was parsed from.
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

// MarshalJSON returns the JSON that [Bundle.AppendJSON] writes.
func (b Bundle) MarshalJSON() ([]byte, error) { return b.AppendJSON(nil), nil }

func appendChain(dst []byte, chain Chain) []byte {
	return appendList(dst, chain, func(dst []byte, r *Receipt) []byte { return append(dst, r.envelope...) })
}
