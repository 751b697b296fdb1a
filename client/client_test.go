package client_test

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/client"
)

// Tests that need a server are in integration/client. See TestImportingTheClientAddsFewModules.

func TestNewRefusesWhatCannotWork(t *testing.T) {
	for _, given := range [][2]string{{"", "t"}, {"localhost:8080", "t"}, {"https://u:secret@host", "t"}, {"https://host?a", "t"}, {"https://host", " "}, {"https://host", "secret\nb"}} {
		if _, err := client.New(given[0], given[1]); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v", given, err)
		}
	}
}

func FuzzParseMessage(f *testing.F) {
	f.Add([]byte(`{"bundle": {"chain": [null]}, "output_base64": "AA=="}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if message, err := client.ParseMessage(data); err == nil && message.Bundle.Chain.Leaf() == nil {
			t.Error("a message without a leaf")
		}
	})
}

func FuzzParseStreamLine(f *testing.F) {
	seeds, err := os.ReadFile("testdata/stream.ndjson")
	if err != nil {
		f.Fatal(err)
	}
	lines := slices.Collect(bytes.Lines(seeds))
	first, err := client.ParseStreamLine(lines[0], nil)
	if err != nil {
		f.Fatal(err)
	}
	if _, err := client.ParseStreamLine(lines[1], first.Bundle); err != nil {
		f.Fatal(err)
	}
	f.Add(lines[0])
	f.Add(lines[1])
	f.Add([]byte(`{"receipt": 1, "output_json": {"a": 1e2}}`))
	before := first.Bundle.AppendJSON(nil)
	f.Fuzz(func(t *testing.T, line []byte) {
		message, err := client.ParseStreamLine(line, first.Bundle)
		if !bytes.Equal(first.Bundle.AppendJSON(nil), before) {
			t.Fatal("the previous bundle was changed")
		}
		if err != nil {
			return
		}
		if _, err := client.ParseStreamLine(line, nil); err == nil {
			return // The line has its own bundle.
		}
		chain := message.Bundle.Chain
		if len(chain) != len(first.Bundle.Chain) || chain.Leaf().Err() != nil || *chain.Leaf().Segment.Prev != first.Bundle.Chain.Leaf().ID {
			t.Error("a receipt that does not follow the previous line was taken")
		}
	})
}
