package main

import (
	"os"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/testkit/must"
)

func TestTheGuideShowsTheFilesThatTheExampleRuns(t *testing.T) {
	guide := string(must.Get(os.ReadFile("../../../docs/agents.md")))
	for _, name := range []string{"acme/proxy.yaml", "acme/guard.yaml", "globex/proxy.yaml"} {
		if !strings.Contains(guide, "```yaml\n"+string(must.Get(os.ReadFile("../"+name)))+"```") {
			t.Errorf("docs/agents.md differs from %s", name)
		}
	}
}
