package attest

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/receipt"
)

// A streamLine has either Bundle or Receipt.
type streamLine struct {
	Bundle  *receipt.Bundle  `json:"bundle,omitzero"`
	Receipt *receipt.Receipt `json:"receipt,omitzero"`
	Output  []byte           `json:"output_base64"`
	Salt    *receipt.Salt    `json:"output_salt,omitzero"`
}

// NDJSON returns an [EmitFunc] that writes each segment to w as one line. If w is an
// [http.Flusher], it flushes after each line.
//
// A stream's first line is {"bundle": {…}, "output_base64": "…"}. Later lines have
// "receipt" in place of "bundle", and a reader rebuilds each bundle by replacing the leaf
// of the one before. A line has a whole bundle again if that would not work, as when its
// segment joins another chain.
//
// The line of a salted segment also has "output_salt", which reveals nothing more,
// because the line contains the bytes themselves.
func NDJSON(w io.Writer) EmitFunc {
	var mu sync.Mutex
	var previous *Chain
	return func(segment *Chain, output []byte) error {
		mu.Lock()
		defer mu.Unlock()
		if segment.Leaf() == nil {
			return errors.New("the chain is empty")
		}
		line := streamLine{Output: output, Salt: segment.OutputSalt()}
		if replacesLeaf(previous, segment) {
			line.Receipt = segment.leaf
		} else {
			line.Bundle = segment.Bundle()
		}
		text, err := json.Marshal(line)
		if err != nil {
			return fmt.Errorf("encode segment: %w", err)
		}
		if _, err := w.Write(append(text, '\n')); err != nil {
			return fmt.Errorf("write segment: %w", err)
		}
		previous = segment
		if flusher, ok := w.(http.Flusher); ok {
			flusher.Flush()
		}
		return nil
	}
}

// replacesLeaf reports whether next is the segment that follows previous, and their
// bundles differ only in the leaf. Segments of one stream always have the same parent.
func replacesLeaf(previous, next *Chain) bool {
	segment := next.leaf.Segment
	if previous == nil || segment == nil || segment.Prev == nil || *segment.Prev != previous.leaf.ID {
		return false
	}
	// The start that the two lists share is equal, so only the rest needs comparing.
	before := previous.auxiliary.chainsNotIn(next.auxiliary)
	after := next.auxiliary.chainsNotIn(previous.auxiliary)
	return slices.EqualFunc(before, after, func(a, b *Chain) bool { return a.leaf.ID == b.leaf.ID })
}
