package verify_test

import (
	"time"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
)

func nonceOf(r *Receipt) Edit { return Set("nonce", r.Payload["nonce"]) }

// stream returns the segments of a whole stream under parent.
func (w *world) stream(parent *Receipt, session string, length int, edits ...Edit) (segments []*Receipt) {
	var last *Receipt
	for i := range length {
		last = w.under(parent, All(Segment(session, last, i == length-1), All(edits...)))
		segments = append(segments, last)
	}
	return segments
}

// stateScenes cover the replay check.
var stateScenes = scenes{
	"each consumer accepts a leaf once": func(s *scene) {
		leaf := s.under(s.root(), All())
		s.accepts(leaf.Request())
		s.accepts(leaf.Request()).Consumer = "audit"
		s.accepts(leaf.Parent.Request())
		s.rejects(leaf.Request(), api.NonceReplayed, 1)
	},
	"a rejection spends nothing": func(s *scene) {
		leaf := s.root()
		s.rejects(leaf.Request(Object{"output": "other"}), api.OutputMismatch, 0)
		s.accepts(leaf.Request())
	},
	"the same payload under a second key": func(s *scene) {
		leaf := s.root()
		s.accepts(leaf.Request())
		again := *leaf
		again.Key = s.NewKey("acme")
		again.KeyID = again.Key.KeyID.String()
		s.rejects(again.Resigned().Request(), api.NonceReplayed, 0)
	},
	"one co-signed draft under two of the child's keys": func(s *scene) {
		parent := s.root(Set("max_children", 1))
		first := s.Sign(s.bolt, parent, dag, Set("max_children", 1))
		second := first.SealedBy(s.NewKey("bolt"))
		s.accepts(first.Request(), api.ConsentCosigned)
		s.rejects(second.Request(), api.NonceReplayed, 1)
		s.accepts(second.Request(), api.ConsentCosigned).Consumer = "audit"
		s.rejects(s.Sign(s.bolt, parent, dag).Request(), api.FanoutExceeded, 1)
		s.accepts(s.Sign(s.bolt, first, list).Request(), api.ConsentCosigned)
		s.rejects(s.Sign(s.bolt, second, list).Request(), api.FanoutExceeded, 2)
	},
	"one co-signed segment under two keys is no rival of itself": func(s *scene) {
		first := s.Sign(s.bolt, s.root(Set("max_children", 1)), dag, Segment("chat", nil, true))
		s.accepts(first.Request(), api.ConsentCosigned)
		s.accepts(first.SealedBy(s.NewKey("bolt")).Request(), api.ConsentCosigned).Consumer = "audit"
	},
	"an ancestor's nonce used again, which only its own key is barred from": func(s *scene) {
		root := s.root()
		s.accepts(s.Sign(s.bolt, nil, list, nonceOf(root)).Request())
		s.accepts(s.under(root, All()).Request())
		s.rejects(s.root(nonceOf(root)).Request(), api.NonceConflict, 0).Consumer = "audit"
	},
	"a nonce copied by another tenant's key": func(s *scene) {
		south := s.NewKey("acme")
		south.TenantID = new("south")
		honest := s.root(Set("context.tenant_id", "north"))
		s.accepts(s.Sign(south, nil, list, Set("context.tenant_id", "south"), nonceOf(honest)).Request())
		s.accepts(honest.Request())
	},
	"one nonce in two chains of a request": func(s *scene) {
		side := s.root()
		s.rejects(s.root().Request(joining(side, s.root(nonceOf(side)))), api.NonceConflict, 0).Auxiliary = new(1)
		s.rejects(s.root(nonceOf(side)).Request(joining(side)), api.NonceConflict, 0)
	},
	"the fence after a restore": func(s *scene) {
		s.vector.RestoredAt = now.Add(-time.Minute)
		old := Set("created_at", s.Time(-time.Nanosecond))
		s.accepts(s.under(s.root(old), All()).Request())
		s.rejects(s.root(old).Request(), api.PredatesRestore, 0)
	},

	"a stream in order, for each consumer": func(s *scene) {
		segments := s.stream(nil, "chat", 3)
		s.rejects(segments[1].Request(byPieces), api.SegmentOutOfOrder, 0)
		s.accepts(segments[0].Request(byPieces))
		s.rejects(segments[2].Request(byPieces), api.SegmentOutOfOrder, 0)
		s.accepts(segments[1].Request(byPieces))
		s.rejects(segments[1].Request(byPieces), api.NonceReplayed, 0)
		s.rejects(segments[2].Request(byPieces), api.SegmentOutOfOrder, 0).Consumer = "audit"
		s.accepts(segments[2].Request(byPieces))
	},
	"nothing follows the final segment": func(s *scene) {
		final := s.root(Segment("chat", nil, true))
		s.accepts(final.Request(byPieces))
		s.rejects(s.root(Segment("chat", final, false)).Request(byPieces), api.SegmentOutOfOrder, 0)
		s.rejects(s.root(Segment("chat", nil, false)).Request(byPieces), api.SegmentOutOfOrder, 0)
	},
	"a segment with another predecessor, index, parent or instance": func(s *scene) {
		root := s.root()
		first := s.under(root, Segment("chat", nil, false))
		next := Segment("chat", first, false)
		s.accepts(first.Request(byPieces))
		for _, edit := range []Edit{Set("segment.prev", root.ID), Set("segment.index", 2), Set("instance_id", "other")} {
			s.rejects(s.under(root, All(next, edit)).Request(byPieces), api.SegmentOutOfOrder, 1)
		}
		s.rejects(s.under(s.root(), next).Request(byPieces), api.SegmentOutOfOrder, 1)
	},
	"a session_id copied by another deployer, system or tenant": func(s *scene) {
		begin := Segment("chat", nil, true)
		s.accepts(s.Sign(s.bolt, nil, list, begin).Request())
		s.accepts(s.root(begin, Set("system_id", "other")).Request())
		s.accepts(s.root(begin, Set("context.tenant_id", "south")).Request())
		s.accepts(s.root(begin).Request())
	},

	"children are counted once, over all consumers": func(s *scene) {
		root := s.root(Set("max_children", 1))
		child := s.under(root, All())
		s.accepts(child.Request())
		s.accepts(s.under(child, All()).Request()).Consumer = "audit"
		s.rejects(s.under(root, All(), All()).Request(), api.FanoutExceeded, 1).Consumer = "audit"
	},
	"no children allowed": func(s *scene) {
		s.rejects(s.under(s.root(Set("max_children", 0)), All()).Request(), api.FanoutExceeded, 1)
	},
	"children in auxiliary chains count": func(s *scene) {
		root := s.root(Set("max_children", 1))
		first, second := s.under(root, All()), s.under(root, All())
		s.rejects(first.Request(joining(second)), api.FanoutExceeded, 1)
		s.accepts(first.Request(joining(first)))
		s.rejects(s.root().Request(joining(second)), api.FanoutExceeded, 1).Auxiliary = new(0)
	},
	"a stream is one child": func(s *scene) {
		root := s.root(Set("max_children", 1))
		for _, segment := range s.stream(root, "chat", 2) {
			s.accepts(segment.Request(byPieces))
		}
		s.rejects(s.stream(root, "other", 1)[0].Request(), api.FanoutExceeded, 1)
	},
	"two receipts for one index of a stream are two children": func(s *scene) {
		root := s.root(Set("max_children", 2))
		segment := func() *Receipt { return s.under(root, Segment("chat", nil, false)) }
		first, rival := segment(), segment()
		for _, parent := range []*Receipt{first, rival, rival, first, s.under(root, Segment("chat", first, true))} {
			s.accepts(s.under(parent, All()).Request())
		}
		s.rejects(s.under(root, All()).Request(), api.FanoutExceeded, 1)
		s.rejects(s.under(segment(), All()).Request(), api.FanoutExceeded, 1)
	},
	"rival segments in one bundle": func(s *scene) {
		root := s.root(Set("max_children", 1))
		first, rival := s.stream(root, "chat", 1)[0], s.stream(root, "chat", 1)[0]
		s.rejects(first.Request(joining(rival)), api.FanoutExceeded, 1)
		s.accepts(rival.Request(joining(rival)))
	},
}
