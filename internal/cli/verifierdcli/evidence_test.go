package verifierdcli_test

import (
	"crypto/rand"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/translog"
)

// relog FROM TO VARIABLE copies an evidence file, making its verdict the only leaf of a new
// log whose key goes into VARIABLE. That gives a valid proof of inputs that this version cannot write.
func relog(ts *testscript.TestScript, _ bool, args []string) {
	const origin = "verifierd/newer"
	var file api.Evidence
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(args[0])), &file))
	var verdict api.Verdict
	ts.Check(json.Unmarshal(file.Verdict, &verdict))

	private, public, err := note.GenerateKey(rand.Reader, origin)
	ts.Check(err)
	leaf := translog.VerdictLeaf(verdict.ID, file.Verdict, file.Inputs)
	head := &note.Note{Text: fmt.Sprintf("%s\n1\n%s\n", origin, tlog.RecordHash(leaf))}
	checkpoint := must.Get(note.Sign(head, must.Get(note.NewSigner(private))))
	file.Log = api.Inclusion{Leaf: leaf, Checkpoint: string(checkpoint)}

	write(ts, args[1], must.Get(json.Marshal(file)))
	ts.Setenv(args[2], public)
}
