package client_test

import (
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
