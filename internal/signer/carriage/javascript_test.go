//go:build external

package carriage_test

import (
	"bytes"
	"os"
	"os/exec"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/internal/testkit/must"
)

func TestExternalVectorsSurviveTheJavaScriptSDKs(t *testing.T) {
	// The example of two agents has the SDKs in its lock file.
	const examples = "../../../examples"
	if output, err := exec.Command("make", "-C", examples, "agents-build").CombinedOutput(); err != nil {
		t.Fatalf("install the SDKs: %v\n%s", err, output)
	}
	checkSurvival(t, func(sent []vector) (relayed []string) {
		node := exec.Command("node", examples+"/agents/dist/test/reencode.js")
		node.Stdin = bytes.NewReader(must.Get(json.Marshal(sent)))
		node.Stderr = os.Stderr
		must.Do(json.Unmarshal(must.Get(node.Output()), &relayed))
		return relayed
	})
}
