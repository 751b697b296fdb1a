package verifierdcli

import (
	"io"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/textfile"
)

func TestALongChainIsDrawnAroundItsFailure(t *testing.T) {
	var out strings.Builder
	if err := (printer{out: &out}).drawChain("chain", make([]api.Link, 4000), 1000, api.Expired); err != nil {
		t.Fatal(err)
	}
	const want = "chain: ├─ 0 ├─ 1 ├─ 2 ┆ (994 more) ├─ 997 ├─ 998 ├─ 999 ✗ ├─ 1000 ◀ expired " +
		"├─ 1001 ├─ 1002 ├─ 1003 ┆ (2993 more) ├─ 3997 ├─ 3998 └─ 3999"
	if got := strings.ReplaceAll(strings.Join(strings.Fields(out.String()), " "), " ? / ? key ?", ""); got != want {
		t.Errorf("got\n%s", out.String())
	}
}

func TestPrintedTextStaysText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text") + "\x1b\x7f\u009b\u202e\n"
		var asJSON, asTable strings.Builder
		_, _ = printer{&asJSON, true}.show(text), printer{&asTable, false}.show(nil, []string{text, text})
		for _, printed := range []string{asJSON.String(), asTable.String()} {
			if line := strings.ReplaceAll(strings.TrimSuffix(printed, "\n"), "\uFFFD", ""); line != textfile.Safe(line) {
				t.Fatalf("printed %q", printed)
			}
		}
		var back string
		if err := json.Unmarshal([]byte(asJSON.String()), &back); err != nil || back != text {
			t.Fatalf("read back %q, %v", back, err)
		}
	})
}

func TestProgressShowsOnlyOnATerminal(t *testing.T) {
	var status strings.Builder
	progress := newProgressLine(strings.NewReader("half"), &status)
	_, _ = io.ReadAll(progress)
	progress.show(1, 0)
	progress.terminal, progress.size = &status, 8
	progress.show(7, 2)
	progress.clear()
	if want := "\r\x1b[K7 done, 2 failed, 50% read\r\x1b[K"; status.String() != want {
		t.Errorf("got %q", status.String())
	}
}
