package verify

import (
	"strconv"
	"strings"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// A streamStep moves one consumer's place in a session on by one segment.
// The place is "final", or the index that comes next and a digest of all else
// that the next segment must show.
type streamStep struct {
	Entry
	index int64
	from  string // the place at which this segment comes next
}

const streamEnded = "final"

func newStreamStep(request *Request, limits Limits) *streamStep {
	chain := request.Bundle.Chain
	leaf, segment := chain.Leaf(), chain.Leaf().Segment
	var parent receipt.Hash
	if len(chain) > 1 {
		parent = chain[len(chain)-2].ID
	}
	place := func(index int64, prev receipt.Hash) string {
		sum := receipt.Sum(appendTexts(nil, string(prev[:]), string(parent[:]), leaf.InstanceID))
		return strconv.FormatInt(index, 10) + " " + string(sum[:])
	}
	key := stateKey("session", request.Consumer, leaf.Deployer, leaf.SystemID, leaf.Context.TenantID, segment.SessionID)
	step := &streamStep{Entry: Entry{key, streamEnded, request.Now.Add(limits.MaxLifetime)}, index: segment.Index}
	if !segment.Final {
		step.Value = place(segment.Index+1, leaf.ID)
	}
	if segment.Prev != nil {
		step.from = place(segment.Index, *segment.Prev)
	}
	return step
}

func (s *streamStep) follows(place string) *fault {
	next, _, _ := strings.Cut(place, " ")
	switch {
	case place == s.from:
		return nil
	case place == "":
		return faultf(api.SegmentOutOfOrder, "this is segment %d, but this consumer has not accepted segment 0 of the session", s.index)
	case place == streamEnded:
		return faultf(api.SegmentOutOfOrder, "this consumer has already accepted the session's final segment")
	case next != strconv.FormatInt(s.index, 10):
		return faultf(api.SegmentOutOfOrder, "this is segment %d, but segment %s comes next", s.index, next)
	}
	return faultf(api.SegmentOutOfOrder, "segment %d does not follow the one that was accepted last: its prev, its parent or its instance_id differs", s.index)
}
