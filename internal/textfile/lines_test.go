package textfile

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

// checkLines holds a LineReader to the plain way of splitting text.
func checkLines(t rapid.TB, text string, limit int) {
	reader, number := NewLineReader(strings.NewReader(text), limit), 0
	for line := range strings.Lines(text) {
		number++
		want, wantErr := strings.Trim(line, " \t\r\n"), error(nil)
		if len(line) > limit+2 {
			want, wantErr = "", ErrLongLine
		} else if want == "" {
			continue
		}
		if got, err := reader.Next(); string(got) != want || !errors.Is(err, wantErr) || reader.Number != number {
			t.Fatalf("line %d came as line %d of %d bytes, with %v", number, reader.Number, len(got), err)
		}
	}
	if _, err := reader.Next(); !errors.Is(err, io.EOF) {
		t.Fatalf("the end gave %v", err)
	}
}

func TestLineReader(t *testing.T) {
	pieces := []string{"\n", "\r\n", " ", "x", strings.Repeat("y", 32<<10)}
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 12).Draw(t, "pieces"), "")
		checkLines(t, text, rapid.SampledFrom([]int{1, 32 << 10, 70 << 10}).Draw(t, "limit"))
	})
}

func FuzzLineReader(f *testing.F) {
	f.Add("a\r\n\n  long line\nb")
	f.Fuzz(func(t *testing.T, text string) { checkLines(t, text, 4) })
}

func TestLineReaderWithholdsACutLine(t *testing.T) {
	reader := NewLineReader(io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF)), 100)
	if line, err := reader.Next(); line != nil || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %q, %v", line, err)
	}
}
