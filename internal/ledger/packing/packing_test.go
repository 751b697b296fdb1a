package packing

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/internal/testkit/must"
)

func unpack(packed []byte, parts ...*Part) (Texts, error) {
	value, err := Open(packed)
	if err != nil {
		return Texts{}, err
	}
	var stored Parts
	for _, part := range parts {
		stored.Add(part.Key, part.Packed)
	}
	return value.Unpack(&stored)
}

func equal(a, b Texts) bool { return slices.EqualFunc(a[:], b[:], bytes.Equal) }

func drawTexts(t *rapid.T) (texts Texts) {
	strs := rapid.SliceOfN(rapid.StringMatching(
		`[0-9a-f]{16}|[0-9a-f]{32}|[0-9a-f]{64}|[0-9a-f]{128}|[0-9a-fA]{16}|2027-01-04T15:[0-9:.]{0,12}Z|company-name-[ -~é]{0,20}|[0-9a-t-]{0,40}`), 1, 8).Draw(t, "strings")
	piece := rapid.OneOf(
		rapid.Map(rapid.SampledFrom(strs), func(s string) string { return `"` + s + `"` }),
		rapid.SampledFrom([]string{`"`, `\`, `:`, `,`, "\n", `"new"`, `"payload":{"ancestry_depth":`, `},"signature_hex":`, `"key_id":`}),
	)
	for i := range texts {
		texts[i] = []byte(strings.Join(rapid.SliceOfN(piece, 0, 60).Draw(t, "pieces"), ""))
	}
	return texts
}

func TestPackingKeepsEveryByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before, own, after := drawTexts(t), drawTexts(t), drawTexts(t)
		first, last := must.Get(NewPart(before)), must.Get(NewPart(after))
		// Whatever follows each "payload" is offered as one, and its digest is then used.
		var payloads []Payload
		for _, rest := range bytes.Split(own[Bundle], []byte(`"payload":`))[1:] {
			text := rest[:rapid.IntRange(len(rest)/2, len(rest)).Draw(t, "length")]
			payloads = append(payloads, Payload{text, sha256.Sum256(text)})
			own[Answer] = fmt.Appendf(nil, `"%x"%s`, sha256.Sum256(text), own[Answer])
		}
		packed := must.Get(Pack([]*Part{first}, own, []*Part{last}, payloads...))
		var want Texts
		for i := range want {
			want[i] = slices.Concat(before[i], own[i], after[i])
		}
		if got, err := unpack(packed, first, last); err != nil || !equal(got, want) {
			t.Fatalf("got %q, %v", got, err)
		}
		if again := must.Get(NewPart(before)); again.Key != first.Key {
			t.Fatal("the same texts gave another part, once other texts had been packed")
		}
	})
}

func TestEveryByteInAHexStringIsKept(t *testing.T) {
	for position := 1; position <= 16; position++ {
		for b := mark + 1; b < 256; b++ {
			want := Texts{[]byte(`"0123456789abcdef"`)}
			want[0][position] = byte(b)
			if got, err := unpack(must.Get(Pack(nil, want, nil))); err != nil || !equal(got, want) {
				t.Fatalf("%q came back as %q, %v", want[0], got[0], err)
			}
		}
	}
}

func TestAPartMustBeTheOneThatIsNamed(t *testing.T) {
	part, other := must.Get(NewPart(Texts{[]byte(`"one"`)})), must.Get(NewPart(Texts{[]byte(`"two"`)}))
	packed := must.Get(Pack([]*Part{part}, Texts{}, nil))
	if _, err := unpack(packed, other); !errors.Is(err, ErrMissingPart) {
		t.Errorf("without the part: %v", err)
	}
	if _, err := unpack(packed, &Part{Key: part.Key, Packed: other.Packed}); !errors.Is(err, ErrDamaged) {
		t.Errorf("with another under its key: %v", err)
	}
}

func TestPartsThatExceedTheirValueAreNotUnpacked(t *testing.T) {
	var (
		named  []*Part
		stored Parts
	)
	for i := range 10 {
		part := must.Get(NewPart(Texts{Inputs: bytes.Repeat([]byte{'0' + byte(i)}, 1000)}))
		stored.Add(part.Key, part.Packed)
		named = append(named, &Part{Key: part.Key, sizes: [3]int{Inputs: 250}})
	}
	_, err := must.Get(Open(must.Get(Pack(named, Texts{}, nil)))).Unpack(&stored)
	if !errors.Is(err, ErrDamaged) || len(stored.unpacked) != 2 {
		t.Errorf("%d parts of 1,000 bytes were unpacked for a value of 2,500: %v", len(stored.unpacked), err)
	}
}

// The compressor changes its method with the size of its input, and can refer to the dictionary
// only in the first 64 KiB.
func TestLongTextsKeepEveryByte(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	words := dictionary.Bytes()
	for range 200 {
		var text []byte
		for size := 1<<(10+random.IntN(9)) + random.IntN(64) - 32; len(text) < size; {
			from := random.IntN(len(words))
			piece := words[from:min(len(words), from+random.IntN(1<<random.IntN(12)))]
			text = append(text, bytes.ReplaceAll(piece, []byte{mark}, nil)...)
			text = fmt.Appendf(text, `"%x"`, random.Uint64()>>(4*random.IntN(16)))
		}
		if got, err := unpack(must.Get(Pack(nil, Texts{text}, nil))); err != nil || !equal(got, Texts{text}) {
			t.Fatalf("a text of %d bytes came back changed: %v", len(text), err)
		}
	}
}

func TestTextWithAMarkIsRefused(t *testing.T) {
	if _, err := Pack(nil, Texts{{'[', mark, ']'}}, nil); err == nil {
		t.Error("it was packed")
	}
}

func TestTheDictionaryIsFrozen(t *testing.T) {
	if got := fmt.Sprintf("%x", sha256.Sum256(dictionary.Bytes())); got != "a3fa850f8e3752ce5532f18f3d0af4ffdb771c3063d408d30e5ddf69ab598494" {
		t.Errorf("its digest is %s: stored rows need the dictionary that they were packed with", got)
	}
}

func TestTheUnversionedFormat(t *testing.T) {
	stored := Unversioned("\x08\x01\x23\x45\x67\x89\xab\xcd\xef" + "\x04\x0c\"\x010\"")
	if text, err := stored.Unpack(); err != nil || string(text) != `"0123456789abcdef0"` || stored.Size() != len(text) {
		t.Fatalf("got %q, %v", text, err)
	}
}

// The input serves both as text to pack and as a damaged value.
func FuzzPacking(f *testing.F) {
	text := []byte(`{"key_id":"0123456789abcdef","payload":{"ancestry_depth":0,"created_at":"2027-01-04T15:00:00Z","a":"2027-01-04T15:01:00Z"},"signature_hex":"Q"}`)
	f.Add(text)
	payload := text[bytes.Index(text, []byte(`{"anc`)):bytes.Index(text, []byte(`,"sig`))]
	f.Add(must.Get(Pack(nil, Texts{text, text, text}, nil, Payload{payload, sha256.Sum256(payload)})))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = Unversioned(data).Unpack()
		_, _ = unpack(data)
		want := Texts{data, data[len(data)/2:], data[:len(data)/2]}
		if packed, err := Pack(nil, want, nil); err == nil {
			if got, err := unpack(packed); err != nil || !equal(got, want) {
				t.Fatalf("got %q, %v", got, err)
			}
		}
	})
}
