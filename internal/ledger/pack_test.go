package ledger

import (
	"bytes"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestPackingKeepsEveryByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOf(rapid.StringMatching(`[0-9a-f]{0,140}|[0-9A-F]{16}|[ -~é\n]{0,20}`)).Draw(t, "pieces")
		text := []byte(strings.Join(pieces, ""))
		if again, err := Pack(text).JSON(); err != nil || !bytes.Equal(again, text) {
			t.Fatalf("got %q, %v", again, err)
		}
	})
}

// Stored rows must open for good, so this pins the format.
func TestPackedFormat(t *testing.T) {
	stored := Packed("\x08\x01\x23\x45\x67\x89\xab\xcd\xef" + "\x04\x0c\"\x010\"")
	if text, err := stored.JSON(); err != nil || string(text) != `"0123456789abcdef0"` {
		t.Fatalf("got %q, %v", text, err)
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add([]byte(Pack([]byte(`{"key_id":"0123456789abcdef"}`))))
	f.Add([]byte("x"))
	f.Fuzz(func(t *testing.T, damaged []byte) {
		text, err := Packed(damaged).JSON()
		if err != nil {
			return
		}
		if again, err := Pack(text).JSON(); err != nil || !bytes.Equal(again, text) {
			t.Fatalf("%q came back as %q, %v", text, again, err)
		}
	})
}
