package api

import (
	"bytes"
	"testing"

	"github.com/go-json-experiment/json"
	"pgregory.net/rapid"
)

func TestAppendJSONWritesWhatMarshalDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		verdict := Verdict{
			Auxiliary: rapid.Ptr(rapid.Int(), true).Draw(t, "auxiliary"),
			Chain:     rapid.SliceOfN(rapid.OneOf(rapid.Make[Link](), rapid.Just(Link{})), 0, 4).Draw(t, "chain"),
			Detail:    rapid.String().Draw(t, "detail"), JoinedDeployers: rapid.SliceOf(rapid.String()).Draw(t, "joined"),
		}
		want, err := json.Marshal(&verdict)
		if err != nil {
			t.Fatal(err)
		}
		got, err := verdict.AppendJSON([]byte("["))
		if err != nil || !bytes.Equal(got[1:], want) {
			t.Fatalf("got %s, %v\nwant %s", got, err, want)
		}
	})
	if _, err := (&Verdict{Chain: []Link{{Deployer: "\xff", SystemID: "agent"}}}).AppendJSON(nil); err == nil {
		t.Error("a name that is not UTF-8 was encoded")
	}
}
