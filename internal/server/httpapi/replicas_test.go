package httpapi_test

import (
	"maps"
	"sync"
	"testing"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func TestRequestsThatRaceOverTwoReplicasGetOnlyTheAcceptsThatTheyMay(t *testing.T) {
	s := newSite(t)
	replicas := []*servertest.Caller{s.billing, s.billing.At(s.Another().URL)}
	const racers = 8
	race := func(accepts int, otherwise api.Reason, request func() Object) {
		t.Helper()
		var running sync.WaitGroup
		verdicts, start := make([]api.Verdict, racers), make(chan struct{})
		for i := range verdicts {
			body := JSON(request())
			running.Go(func() {
				<-start
				verdicts[i] = servertest.Decode[api.Verdict](replicas[i%2].Do("POST", "/verify", body), 200, 422)
			})
		}
		close(start)
		running.Wait()
		got, seen := map[api.Reason]int{}, map[string]bool{}
		for _, verdict := range verdicts {
			if !seen[verdict.ID.String()] {
				seen[verdict.ID.String()] = true
				got[verdict.Reason]++
			}
		}
		want := map[api.Reason]int{otherwise: racers - accepts}
		if want[accepted] = accepts; !maps.Equal(got, want) {
			t.Fatalf("got the distinct verdicts %v, want %v", got, want)
		}
	}
	for range 5 {
		leaf, retried, parent, nonce := s.leaf(), s.leaf(), s.root(Set("max_children", 3)), s.root().Payload["nonce"]
		race(1, api.NonceReplayed, func() Object { return leaf.Request() })
		race(1, accepted, func() Object { return retried.Request(Object{"idempotency_key": retried.ID}) })
		race(3, api.FanoutExceeded, func() Object { return s.child(parent).Request() })
		race(1, api.NonceConflict, func() Object { return s.root(Set("nonce", nonce)).Request() })
		race(1, api.SegmentOutOfOrder, func() Object { return s.root(Segment(leaf.ID, nil, false)).Request(byPieces) })
	}
}

func TestAStreamMayChangeReplicaAtEverySegment(t *testing.T) {
	s := newSite(t)
	replicas := []*servertest.Caller{s.billing, s.billing.At(s.Another().URL)}
	root := s.root()
	segment := s.child(root, Segment("chat", nil, false))
	for i := range 4 {
		here, there, next := replicas[i%2], replicas[1-i%2], s.child(root, Segment("chat", segment, false))
		wantVerdict(here, next.Request(byPieces), api.SegmentOutOfOrder)
		wantVerdict(here, segment.Request(byPieces), accepted)
		wantVerdict(there, segment.Request(byPieces), api.NonceReplayed)
		wantVerdict(there, s.child(s.root(), Segment("chat", segment, true)).Request(byPieces), api.SegmentOutOfOrder)
		segment = next
	}
}

// Each route gets a change of its own to learn of, since any request brings a replica up to date.
func TestAChangeHoldsAtOnceOnTheOtherReplica(t *testing.T) {
	s := newSite(t)
	other := s.Another()
	for _, path := range []string{"/verify", "/verify/batch", "/inspect", "/inspect/batch"} {
		token := servertest.Decode[api.NewToken](s.Admin.Do("POST", "/admin/tokens", Object{"name": "new", "role": "consumer"}), 201)
		caller := &servertest.Caller{T: t, URL: other.URL, Token: token.Secret}
		check := func(key *Key, want string) {
			t.Helper()
			reply := caller.Do("POST", path, s.Sign(key, nil, receipt.Merkle).Request()).Want(200, 422)
			reply.Status = 200
			if got := outcomesOf(t, reply)[0]; got != want {
				t.Errorf("%s: got %s, want %s", path, got, want)
			}
		}
		check(s.acme, "ok")
		key := s.pin("core")
		check(key, "ok")
		s.revoke(key)
		check(key, "key_revoked")

		s.Admin.Do("DELETE", "/admin/tokens/"+token.ID.String(), nil).Want(204)
		request := s.leaf().Request()
		caller.Do("POST", path, request).Want(401)
		verdict := wantVerdict(s.Admin.Enrol("new", api.RoleConsumer), request, accepted)
		other.Admin.Do("GET", "/verdicts/"+verdict.ID.String(), nil).Want(200)
	}

	token := servertest.Decode[api.NewToken](s.Admin.Do("POST", "/admin/tokens", Object{"name": "gone", "role": "consumer"}), 201)
	gone := &servertest.Caller{T: t, URL: other.URL, Token: token.Secret}
	gone.Do("POST", "/verify", nil).Want(400)
	s.Admin.Do("DELETE", "/admin/tokens/"+token.ID.String(), nil).Want(204)
	gone.Do("POST", "/verify", nil).Want(401)
}
