package translog

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// Key is a log's public key. Its name is the origin of the log's checkpoints.
type Key struct {
	note.Verifier
	text string
}

// ParseKey reads a note verifier key, with any white space around it.
func ParseKey(text string) (*Key, error) {
	text = strings.TrimSpace(text)
	verifier, err := note.NewVerifier(text)
	if err != nil {
		return nil, errors.New("the log key is malformed: it is the one line, NAME+HASH+KEY, that `verifierd log key` prints")
	}
	return &Key{verifier, text}, nil
}

func (k *Key) String() string { return k.text }

// public returns the raw key. Decoding cannot fail, because ParseKey has accepted the text.
func (k *Key) public() ed25519.PublicKey {
	raw, _ := base64.StdEncoding.DecodeString(strings.SplitN(k.text, "+", 3)[2])
	return raw[1:] // after the algorithm
}

func namedKey(name string, public ed25519.PublicKey) (*Key, error) {
	text, err := note.NewEd25519VerifierKey(name, public)
	if err != nil {
		return nil, err
	}
	return ParseKey(text)
}

// A C2SP checkpoint is the origin, the size and the root.
const checkpointFormat = "%s\n%d\n%s\n"

// Open verifies that this key signed a checkpoint, and returns the tree's size and root.
func (k *Key) Open(checkpoint string) (head tlog.Tree, err error) {
	opened, err := note.Open([]byte(checkpoint), note.VerifierList(k))
	if _, foreign := errors.AsType[*note.UnverifiedNoteError](err); foreign {
		return head, fmt.Errorf("the checkpoint has no signature by the key of %s: it is from another log", k.Name())
	}
	if _, invalid := errors.AsType[*note.InvalidSignatureError](err); invalid {
		return head, errors.New("the checkpoint's signature does not verify")
	}
	if err != nil {
		return head, errors.New("the checkpoint is not a signed note")
	}
	var origin, root string
	_, err = fmt.Sscanf(opened.Text, checkpointFormat, &origin, &head.N, &root)
	if err == nil {
		head.Hash, err = tlog.ParseHash(root)
	}
	if err != nil || origin != k.Name() || head.N < 0 {
		return tlog.Tree{}, fmt.Errorf("the signed note is not a checkpoint of %s", k.Name())
	}
	return head, nil
}

// A signer is a note.Signer that signs checkpoints.
type signer struct {
	*Key
	private ed25519.PrivateKey
}

func newSigner(origin string, private ed25519.PrivateKey) (*signer, error) {
	key, err := namedKey(origin, private.Public().(ed25519.PublicKey))
	return &signer{key, private}, err
}

func (s *signer) Sign(message []byte) ([]byte, error) { return ed25519.Sign(s.private, message), nil }

func (s *signer) checkpoint(head tlog.Tree) (string, error) {
	signed, err := note.Sign(&note.Note{Text: fmt.Sprintf(checkpointFormat, s.Name(), head.N, head.Hash)}, s)
	return string(signed), err
}
