package verify_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/verify"
)

// notarized returns a chain whose edges a third party co-signs. It has 100 keys, and
// takes turns with the last keysUsed of them.
func (w *world) notarized(edges, keysUsed int, edits ...Edit) (request *verify.Request, used []*Key) {
	for range 100 {
		used = append(used, w.NewKey("notary"))
	}
	used = used[len(used)-keysUsed:]
	leaf := w.root()
	for i := range edges {
		leaf = w.Sign(w.acme, leaf, dag, CoSignedBy(w.acme, used[i%keysUsed]), All(edits...))
	}
	return parse(leaf.Request(), verify.Act), used
}

func TestFailedTrialsAreLimitedExceptInARecomputation(t *testing.T) {
	t.Parallel()
	w := newWorld(1)
	request, _ := w.notarized(100, 100) // takes 0 + 1 + … + 99 failed trials
	if got := plain.Judge(request, w.Registry()); got.Valid || !errors.Is(got.Refusal, verify.ErrTooManyTrials) {
		t.Errorf("a new request got %v, %v", got.Valid, got.Refusal)
	}
	for position, got := range plain.Review(request.Bundle, w.Registry(), now) {
		if got.Intact || !errors.Is(got.Refusal, verify.ErrTooManyTrials) {
			t.Fatalf("a review got %+v at %d", got, position)
		}
	}
	request.Rules = verify.RulesV1
	if got := plain.Judge(request, w.Registry()); !got.Valid || got.Refusal != nil {
		t.Errorf("a recomputation got %q, %v", got.Reason, got.Refusal)
	}
}

func TestAnHonestRotationIsJudgedAndCanBeReviewedAfterARevocation(t *testing.T) {
	t.Parallel()
	w := newWorld(1)
	request, used := w.notarized(200, 2)
	if got := plain.Judge(request, w.Registry()); !got.Valid {
		t.Fatalf("got %q, %v", got.Reason, got.Refusal)
	}
	used[0].Status = api.StatusRevoked
	if got := plain.Judge(request, w.Registry()); got.Reason != api.CosignatureInvalid || got.Refusal != nil {
		t.Errorf("after the revocation: got %q, %v", got.Reason, got.Refusal)
	}
	for position, got := range plain.Review(request.Bundle, w.Registry(), now) {
		if got.Refusal != nil || !got.Intact || (got.Reason == api.CosignatureInvalid) != (position%2 == 1) {
			t.Fatalf("a review got %+v at %d", got, position)
		}
	}
}

// BenchmarkFailedTrials judges a chain that reaches MaxFailedTrials, with small payloads
// and with nearly the largest.
func BenchmarkFailedTrials(b *testing.B) {
	for _, padding := range []int{0, 62_000} {
		b.Run(fmt.Sprint("padding/", padding), func(b *testing.B) {
			w := newWorld(1)
			request, _ := w.notarized(100, 100, Set("attributes.padding", strings.Repeat("x", padding)))
			registry := w.Registry()
			for b.Loop() {
				if plain.Judge(request, registry).Refusal == nil {
					b.Fatal("the limit was not reached")
				}
			}
		})
	}
}
