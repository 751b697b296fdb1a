// Package journal keeps registry events and erasures outside the database, so
// that a restore can apply those that its backup lacks.
//
// A journal is a directory. Each writer appends to a file of its own, so
// replicas can share the directory without locks, and journals merge by putting
// their files together. A file has one JSON object on each line:
//
//	{"entry":{...},"mac":"..."}
//
// The MAC covers the entry and the MAC of the line before, so no line can be
// forged, moved or removed, except from the end. A file that was cut short looks
// just like an old copy, which is why an admin must confirm every restore.
package journal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
	"github.com/verifierd/verifierd/receipt"
)

const macKind rowauth.Kind = "journal"

const fileSuffix = ".journal"

// An Entry is either a registry event or an erasure.
type Entry struct {
	Event *api.Event `json:"event,omitzero"`
	// TokenSHA256 is the hash of the secret, if the event created a token.
	TokenSHA256 receipt.Hash `json:"token_sha256,omitzero"`
	// Replaces is the event that last changed the same deployer's settings or the same policy, if
	// this event changes either.
	Replaces uuid.UUID `json:"replaces,omitzero"`

	Erasure *Erasure `json:"erasure,omitzero"`
}

// An Erasure removed the copies of a receipt's content that had been supplied by then.
type Erasure struct {
	ReceiptID receipt.Hash `json:"receipt_id"`
	// Owner is the caller whose copy was erased, or empty if an admin erased every copy.
	Owner string `json:"owner,omitzero"`
	// At is by the database's clock, as are the times at which content was supplied.
	At time.Time `json:"at"`
}

// At returns when the change was made.
func (e *Entry) At() time.Time {
	if e.Event != nil {
		return e.Event.At
	}
	return e.Erasure.At
}

type line struct {
	Entry jsontext.Value `json:"entry"`
	MAC   receipt.Hash   `json:"mac"`
}

// Journal appends to the journal of one data directory. It is safe for concurrent use.
type Journal struct {
	dataDir datadir.Dir
	key     rowauth.Key

	mu      sync.Mutex
	file    string // empty until the first append, and after a failed one
	size    int64
	lastMAC receipt.Hash
}

// New returns the journal of a data directory. It creates nothing until the first Append.
func New(dataDir datadir.Dir, keys rowauth.Keys) *Journal {
	return &Journal{dataDir: dataDir, key: keys.Original()}
}

func (j *Journal) dir() string { return j.dataDir.Path(datadir.Journal) }

// Append adds entries to the journal, and returns nil once they are on disk.
func (j *Journal) Append(entries ...Entry) error {
	if len(entries) == 0 {
		return nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.append(entries); err != nil {
		j.file = "" // it may end in a torn line, which nothing may follow
		return fmt.Errorf("writing the journal: %w", err)
	}
	return nil
}

func (j *Journal) append(entries []Entry) error {
	// If someone has moved or shortened the file, more lines would not continue its chain.
	if info, err := os.Stat(j.file); err != nil || info.Size() != j.size {
		if err := j.startFile(); err != nil {
			return err
		}
	}
	var text []byte
	for i := range entries {
		entry, err := json.Marshal(&entries[i])
		if err != nil {
			return err
		}
		j.lastMAC = receipt.Hash(j.key.MAC(macKind, j.lastMAC[:], entry))
		text = fmt.Appendf(text, `{"entry":%s,"mac":"%s"}`+"\n", entry, j.lastMAC)
	}
	file, err := os.OpenFile(j.file, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	j.size += int64(len(text))
	return errors.Join(err, file.Sync(), file.Close())
}

func (j *Journal) startFile() error {
	if err := os.MkdirAll(j.dir(), 0o700); err != nil {
		return err
	}
	j.file = filepath.Join(j.dir(), time.Now().UTC().Format("20060102T150405-")+rand.Text()[:12]+fileSuffix)
	j.size = 0
	j.lastMAC = receipt.Hash{}
	file, err := os.OpenFile(j.file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(file.Close(), datadir.Dir(j.dir()).Sync(), j.dataDir.Sync())
}
