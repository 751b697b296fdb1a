package yamlfile_test

import (
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/internal/textfile/yamlfile"
)

func TestFormatIsReadBackUnchanged(t *testing.T) {
	type item struct {
		Text   string   `json:"text"`
		Texts  []string `json:"texts"`
		Number float64  `json:"number"`
	}
	pieces := rapid.SampledFrom([]string{
		"a", " ", "\n", "\r", "\t", "!", "#", ": ", "- ", "'", `"`, `\`, "010", "1e3", "true", "null", "~", "<<", "2027-01-02", "---", "|", "&", "*", "\u2028", "\u0085", "\ufeff", "é",
	})
	text := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOfN(pieces, 0, 5), func(parts []string) string { return strings.Join(parts, "") }))
	rapid.Check(t, func(t *rapid.T) {
		want := []item{{text.Draw(t, "text"), append([]string{}, rapid.SliceOfN(text, 0, 20).Draw(t, "texts")...), rapid.Float64Range(0, 1e12).Draw(t, "number")}}
		formatted, err := yamlfile.Format(want)
		if err != nil {
			t.Fatal(err)
		}
		// A browser sends a text area with these line ends.
		got, err := yamlfile.Parse[[]item]([]byte(strings.ReplaceAll(formatted, "\n", "\r\n")))
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s\nis read as %#v, %v", formatted, got, err)
		}
	})
}
