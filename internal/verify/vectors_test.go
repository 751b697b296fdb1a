package verify_test

import (
	"bytes"
	"cmp"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/verify"
)

var update = flag.Bool("update", false, "write the vectors again")

const vectorSeed = 1

type vector struct {
	Name string    `json:"name"`
	Now  time.Time `json:"now"`
	verify.Facts
	RestoredAt time.Time `json:"restored_at,omitzero"`
	Steps      []*step   `json:"steps"`
}

type step struct {
	Consumer string `json:"consumer"`
	expected
	Request jsontext.Value `json:"request"`
}

type expected struct {
	Reason    api.Reason    `json:"reason"`
	Position  *int          `json:"position"`
	Auxiliary *int          `json:"auxiliary,omitzero"`
	Consent   []api.Consent `json:"consent,omitzero"`
}

// A scene is a vector being written. What it expects is stated, never computed.
type scene struct {
	*world
	vector vector
}

type scenes map[string]func(*scene)

func (s *scene) add(request Object, want expected) *step {
	added := &step{"billing", want, JSON(request)}
	s.vector.Steps = append(s.vector.Steps, added)
	return added
}

// accepts takes the consents below the root. Those left out are not_needed.
func (s *scene) accepts(request Object, consents ...api.Consent) *step {
	consents = append([]api.Consent{api.ConsentRoot}, consents...)
	for len(consents) < len(request["bundle"].(Object)["chain"].([]*Receipt)) {
		consents = append(consents, api.ConsentNotNeeded)
	}
	return s.add(request, expected{Consent: consents})
}

func (s *scene) rejects(request Object, reason api.Reason, position int) *step {
	return s.add(request, expected{Reason: reason, Position: &position})
}

func vectorFile(reason api.Reason) string {
	return filepath.Join("..", "..", "testdata", "vectors", cmp.Or(string(reason), "accepted")+".ndjson")
}

// outcomes leaves out policy_denied, since a vector has no policies.
func outcomes() []api.Reason {
	return append(slices.DeleteFunc(api.Reasons(), func(r api.Reason) bool { return r == api.PolicyDenied }), "")
}

func TestVectorsAreCurrent(t *testing.T) {
	files := map[api.Reason][][]byte{}
	for _, group := range []scenes{receiptScenes, edgeScenes, lineageScenes, sourceScenes, termsScenes, outputScenes, stateScenes} {
		for name, write := range group {
			s := &scene{world: newWorld(vectorSeed)}
			write(s)
			s.vector.Name, s.vector.Now, s.vector.Facts = name, now, s.Facts
			reason := s.vector.Steps[len(s.vector.Steps)-1].Reason
			files[reason] = append(files[reason], append(JSON(s.vector), '\n'))
		}
	}
	for _, reason := range outcomes() {
		slices.SortFunc(files[reason], bytes.Compare)
		want := bytes.Join(files[reason], nil)
		if *update {
			if err := os.WriteFile(vectorFile(reason), want, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, _ := os.ReadFile(vectorFile(reason)); len(want) == 0 || !bytes.Equal(got, want) {
			t.Errorf("%s has no case, or is not what its cases give: run with -update", vectorFile(reason))
		}
	}
}

func readVectors(t *testing.T) (vectors []vector) {
	t.Helper()
	for _, reason := range outcomes() {
		text, err := os.ReadFile(vectorFile(reason))
		if err != nil {
			t.Fatal(err)
		}
		for line := range bytes.Lines(text) {
			var v vector
			if err := json.Unmarshal(line, &v, json.RejectUnknownMembers(true)); err != nil {
				t.Fatal(err)
			}
			vectors = append(vectors, v)
		}
	}
	return vectors
}

func (v *vector) request(s *step) *verify.Request {
	request := parse(s.Request, verify.Act)
	request.Consumer, request.Now = s.Consumer, v.Now
	return request
}

func TestVectors(t *testing.T) {
	for _, v := range readVectors(t) {
		state := verify.NewState(0)
		state.RestoredAt = v.RestoredAt
		for i, step := range v.Steps {
			request := v.request(step)
			result := decide(plain, request, v.Registry(), state)
			report := result.Report(request.Bundle)
			got := expected{report.Reason, report.Position, report.Auxiliary, result.Consents}
			if !reflect.DeepEqual(got, step.expected) || result.Valid != (result.Detail == "") {
				t.Errorf("%s, step %d: got %s (%s), want %s", v.Name, i, JSON(got), result.Detail, JSON(step.expected))
			}
		}
	}
}
