package verifierdcli_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/doctest"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

func wantMatch(t *testing.T, text, pattern string) []string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("no match for %s in\n%s", pattern, text)
	}
	return match
}

func TestAdminsGuide(t *testing.T) {
	script := strings.Join(doctest.Read(t, "../../../docs/admins.md").Code(t, "sh"), "\n") + "verifierd keys list\n"
	printed := doctest.Shell(t, t.TempDir(), script, "VERIFIERD_DATA_DIR="+string(localServer(t).Config.DataDir))
	wantMatch(t, printed, `no changes\nno changes\n(?s:.*)acme +active .*\n.* acme +revoked .*\n.* acme +retired .*\n$`)
}

// guideDriver runs the guide's two functions, after the worker whose main it follows.
const guideDriver = `
func main() {
	os.Stdin, _ = os.Open("requests.ndjson")
	worker()
	verifier, _ := client.New(os.Getenv("VERIFIERD_URL"), os.Getenv("VERIFIERD_TOKEN"))
	message, _ := os.Open("message.json")
	answer := httptest.NewRecorder()
	guarded(verifier).ServeHTTP(answer, httptest.NewRequest("POST", "/", message))
	fmt.Println(answer.Body)
	stream, _ := os.Open("stream.ndjson")
	fmt.Println(relay(context.Background(), verifier, os.Stdout, stream))
}
`

func TestConsumersGuide(t *testing.T) {
	page, dir, server := doctest.Read(t, "../../../docs/consumers.md"), t.TempDir(), localServer(t)
	printed := doctest.Shell(t, dir, strings.Join(page.Code(t, "sh"), "\n"), "VERIFIERD_DATA_DIR="+string(server.Config.DataDir))
	wantMatch(t, printed, `(?s)\naccepted\n.* for billing\nvalid\n.*\nvalid\n.*\naccepted +1\n`)

	signer := must.Get(attest.LoadSigner("acme", filepath.Join(dir, "acme.key")))
	var message, segments bytes.Buffer
	must.Do(attest.NDJSON(&message)(must.Get(signer.Sign(t.Context(), attest.Statement{System: "support", Output: []byte("Hi.")})), []byte("Hi.")))
	stream := signer.Stream(t.Context(), attest.Statement{System: "support"}, attest.NDJSON(&segments))
	must.Get(io.WriteString(stream, "Streamed."))
	must.Do(stream.Close())
	must.Do(os.WriteFile(filepath.Join(dir, "message.json"), message.Bytes(), 0o600))
	must.Do(os.WriteFile(filepath.Join(dir, "stream.ndjson"), segments.Bytes(), 0o600))

	program := strings.NewReplacer("func main()", "func worker()", `"os"`, `"os"; "net/http"; "net/http/httptest"`).
		Replace(strings.Join(page.Code(t, "go"), "\n")) + guideDriver
	printed = doctest.Go(t, dir, program, "VERIFIERD_URL="+server.URL, "VERIFIERD_TOKEN="+server.Admin.Enrol("worker", "consumer").Token)
	keys := wantMatch(t, printed, `^act on "Refund order 4711." under the key (\S+)\nact on .* key (\S+)\nset aside: nonce_replayed\n`+
		`acted on "Hi." under verdict \S+\nStreamed.<nil>\n$`)
	if keys[1] != keys[2] {
		t.Errorf("a redelivery was acted on under another key:\n%s", printed)
	}
}
