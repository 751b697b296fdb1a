package translog

import (
	"crypto/sha256"
	"math/bits"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"golang.org/x/mod/sumdb/tlog"
	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/api"
)

// rootOf follows the definition in RFC 6962.
func rootOf(leaves []Leaf) tlog.Hash {
	switch len(leaves) {
	case 0:
		return sha256.Sum256(nil)
	case 1:
		return sha256.Sum256(append([]byte{0}, leaves[0]...))
	}
	half := 1 << (bits.Len(uint(len(leaves)-1)) - 1)
	left, right := rootOf(leaves[:half]), rootOf(leaves[half:])
	return sha256.Sum256(slices.Concat([]byte{1}, left[:], right[:]))
}

func TestAFrontierResumedAnywhereGivesTheRootOfTheRFC(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			tree   Frontier
			leaves []Leaf
			stored []byte
		)
		for _, run := range rapid.SliceOfN(rapid.IntRange(0, 70), 1, 5).Draw(t, "runs") {
			tree, _ = loadFrontier(tree.Size(), tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
				for _, index := range indexes {
					hashes = append(hashes, tlog.Hash(stored[index*tlog.HashSize:]))
				}
				return hashes, nil
			}))
			for range run {
				leaves = append(leaves, Leaf(strings.Repeat("x", len(leaves))))
				stored = tree.Append(stored, leaves[len(leaves)-1])
			}
			if got, want := tree.Head(), (tlog.Tree{N: int64(len(leaves)), Hash: rootOf(leaves)}); got != want {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}

func TestLeavesKeepTheirForm(t *testing.T) {
	const empty, abc = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
	id := uuid.MustParse("01a00000-0000-7000-8000-000000000001")
	for got, want := range map[string]string{
		string(VerdictLeaf(id, nil, []byte("abc"))):                                        "verifierd verdict v1\n" + id.String() + "\n" + empty + "\n" + abc + "\n",
		string(EventLeaf(&api.Event{Version: 7, Action: "key_pinned", Subject: "é"}, nil)): "verifierd registry event v1\n7\nkey_pinned \"\\u00e9\"\n" + empty + "\n",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestNoSubjectBreaksOutOfItsLeaf(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		event := api.Event{Version: 3, Action: api.TokenCreatedAction, Subject: rapid.String().Draw(t, "subject")}
		leaves := unpack(pack([]Leaf{EventLeaf(&event, nil)}))
		got, ok := leaves[0].Event()
		if _, isVerdict := leaves[0].VerdictID(); len(leaves) != 1 || !ok || isVerdict || !reflect.DeepEqual(got, event) {
			t.Fatalf("%q reads as %+v", leaves, got)
		}
	})
}
