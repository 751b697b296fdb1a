package verify

import (
	"strconv"
	"strings"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// A streamStep advances one consumer's position in a stream by one segment, and its
// Entry holds the new position. A position is "" before the first segment and
// "final" after the last. In between, it is the next index and a digest of the prev,
// the parent and the instance that the next segment must have.
type streamStep struct {
	Entry
	index int64
	from  string // the position that the consumer must be at to accept this segment
}

const streamEnded = "final"

func newStreamStep(request *Request, limits Limits) *streamStep {
	chain := request.Bundle.Chain
	leaf, segment := chain.Leaf(), chain.Leaf().Segment
	var parent receipt.Hash
	if len(chain) > 1 {
		parent = chain[len(chain)-2].ID
	}
	positionAt := func(index int64, prev receipt.Hash) string {
		sum := receipt.Sum(appendTexts(nil, string(prev[:]), string(parent[:]), leaf.InstanceID))
		return strconv.FormatInt(index, 10) + " " + string(sum[:])
	}
	key := stateKey("session", request.Consumer, leaf.Deployer, leaf.SystemID, leaf.Context.TenantID, segment.SessionID)
	step := &streamStep{Entry: Entry{key, streamEnded, request.Now.Add(limits.MaxLifetime)}, index: segment.Index}
	if !segment.Final {
		step.Value = positionAt(segment.Index+1, leaf.ID)
	}
	if segment.Prev != nil {
		step.from = positionAt(segment.Index, *segment.Prev)
	}
	return step
}

// checkOrder returns a fault unless this segment is the next one at the consumer's
// current position.
func (s *streamStep) checkOrder(position string) *fault {
	next, _, _ := strings.Cut(position, " ")
	switch {
	case position == s.from:
		return nil
	case position == "":
		return faultf(api.SegmentOutOfOrder, "this is segment %d, but this consumer has not accepted segment 0 of the session", s.index)
	case position == streamEnded:
		return faultf(api.SegmentOutOfOrder, "this consumer has already accepted the session's final segment")
	case next != strconv.FormatInt(s.index, 10):
		return faultf(api.SegmentOutOfOrder, "this is segment %d, but segment %s comes next", s.index, next)
	}
	return faultf(api.SegmentOutOfOrder, "segment %d does not follow the one that was accepted last: its prev, its parent or its instance_id differs", s.index)
}
