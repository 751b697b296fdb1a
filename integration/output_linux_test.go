package integration

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
)

func peakMemory(t *testing.T, process *os.Process) (bytes int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid))
	check(t, err)
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(peak, &bytes)
	check(t, err)
	return bytes << 10
}

func writeLargestOutput(w io.Writer) {
	block := make([]byte, 1<<20)
	for range api.MaxOutputBytes / len(block) {
		_, _ = w.Write(block) // a failure shows in the answer
	}
}

func TestTheLargestOutputIsHashedAsItArrives(t *testing.T) {
	server := binarytest.Serve(t, t.TempDir(), "--database-url", pgtest.URL(t))
	acme, digest := pinDeployer(server.Admin, 1), sha256.New()
	wantReason(server.Admin, acme.sign(nil).Request(), "")
	writeLargestOutput(digest)
	bundle := issuertest.JSON(acme.sign(nil, issuertest.Set("output_hash", hex.EncodeToString(digest.Sum(nil)))).Request()["bundle"])

	send := func(excess string, want int) {
		body, pipe := io.Pipe()
		form := multipart.NewWriter(pipe)
		go func() {
			_ = form.WriteField("bundle", string(bundle))
			if part, err := form.CreateFormField("output"); err == nil {
				writeLargestOutput(part)
				_, _ = io.WriteString(part, excess)
			}
			pipe.CloseWithError(form.Close())
		}()
		request, err := http.NewRequest("POST", server.URL+"/verify", body)
		check(t, err)
		request.Header = http.Header{"Authorization": {"Bearer " + server.Admin.Token}, "Content-Type": {form.FormDataContentType()}}
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		defer response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("with %d bytes too many: got %s, want %d", len(excess), response.Status, want)
		}
	}
	before := peakMemory(t, server.Process)
	send("", http.StatusOK)
	added := peakMemory(t, server.Process) - before
	if t.Logf("the output added %.1f MiB to the peak", float64(added)/(1<<20)); added >= 32<<20 {
		t.Error("that is 32 MiB or more")
	}
	send("x", http.StatusRequestEntityTooLarge)
}
