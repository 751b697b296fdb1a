package translog

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
)

// A Leaf is a few lines of text, of which the first says what kind of leaf it is. Logs keep their
// leaves for ever, so the format must not change.
type Leaf []byte

const (
	verdictHeading = "verifierd verdict v1\n"
	eventFormat    = "verifierd registry event v1\n%d\n%s %+q\n%x\n"
)

// Terminator ends each leaf where several are stored together. No leaf contains it.
const Terminator = 0

// VerdictLeaf commits to a verdict and its inputs, both as canonical JSON.
func VerdictLeaf(id uuid.UUID, answer, inputs []byte) Leaf {
	leaf := verdictPrefix(id)
	for _, part := range [...][]byte{answer, inputs} {
		sum := sha256.Sum256(part)
		leaf = append(hex.AppendEncode(leaf, sum[:]), '\n')
	}
	return leaf
}

func verdictPrefix(id uuid.UUID) []byte {
	return append(append(append(make([]byte, 0, 192), verdictHeading...), id.String()...), '\n')
}

// VerdictID returns the id in a verdict's leaf, or false for a leaf of another kind.
func (l Leaf) VerdictID() (uuid.UUID, bool) {
	rest, ok := bytes.CutPrefix(l, []byte(verdictHeading))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	id, err := uuid.ParseBytes(line)
	return id, ok && err == nil
}

// EventLeaf commits to a registry event's stored bytes. It repeats the action
// and subject, so that an audit can say what a missing event was.
func EventLeaf(event *api.Event, stored []byte) Leaf {
	return fmt.Appendf(nil, eventFormat, event.Version, event.Action, event.Subject, sha256.Sum256(stored))
}

// Event returns the version, action and subject, or false for a leaf of another kind.
func (l Leaf) Event() (event api.Event, ok bool) {
	_, err := fmt.Sscanf(string(l), strings.Replace(eventFormat, "%+q", "%q", 1), &event.Version, &event.Action, &event.Subject, new([]byte))
	return event, err == nil
}

func pack(leaves []Leaf) []byte {
	packed := make([]byte, 0, len(leaves)*(len(leaves[0])+1))
	for _, leaf := range leaves {
		packed = append(append(packed, leaf...), Terminator)
	}
	return packed
}

func unpack(packed []byte) (leaves []Leaf) {
	for len(packed) > 0 {
		var leaf []byte
		leaf, packed, _ = bytes.Cut(packed, []byte{Terminator})
		leaves = append(leaves, leaf)
	}
	return leaves
}
