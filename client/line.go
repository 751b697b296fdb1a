package client

import (
	"errors"
	"fmt"
	"slices"

	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/receipt"
)

// ParseStreamLine reads one line of a stream. A line is a message, as [ParseMessage] reads
// it, but may have "receipt" in place of "bundle". previous is the bundle of the line
// before, or nil for the first line. It verifies nothing; [Client.NewReader] does.
func ParseStreamLine(line []byte, previous *receipt.Bundle) (*Message, error) {
	var sent struct {
		messageJSON
		Receipt *receipt.Receipt `json:"receipt"`
	}
	if err := strictjson.Unmarshal(line, &sent); err != nil {
		return nil, err
	}
	bundle, err := LineBundle(sent.Bundle, sent.Receipt, previous)
	if err != nil {
		return nil, err
	}
	sent.Bundle = bundle
	return sent.message()
}

// LineBundle returns the bundle of a stream's line, given its "bundle" and "receipt"
// members and the bundle of the line before. Any of them may be nil. If the line has a
// receipt, the result is a copy of previous with that receipt as its leaf, and it is an
// error unless the receipt is the segment that follows previous.
func LineBundle(bundle *receipt.Bundle, leaf *receipt.Receipt, previous *receipt.Bundle) (*receipt.Bundle, error) {
	switch {
	case leaf == nil:
		return bundle, nil
	case bundle != nil:
		return nil, errors.New("a line has bundle or receipt, not both")
	case previous == nil || len(previous.Chain) == 0:
		return nil, errors.New("the line has only a receipt, but a stream's first line needs the whole bundle")
	case leaf.Err() != nil:
		return nil, fmt.Errorf("the receipt is malformed: %w", leaf.Err())
	case leaf.Segment == nil || leaf.Segment.Prev == nil || *leaf.Segment.Prev != previous.Chain.Leaf().ID:
		return nil, errors.New("the receipt does not follow the line before: it is out of order, or belongs to another stream")
	}
	chain := slices.Clone(previous.Chain)
	chain[len(chain)-1] = leaf
	return &receipt.Bundle{Chain: chain, AuxiliaryChains: previous.AuxiliaryChains}, nil
}
