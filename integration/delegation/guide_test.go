// Package delegation_test runs the guide's delegation with the built programs, and with
// a real verifier at the child.
package delegation_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/doctest"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestMain(m *testing.M) { os.Exit(binarytest.Main(m, pgtest.Main)) }

func TestTheGuidesChildAcceptsItsTaskOnce(t *testing.T) {
	page := doctest.Read(t, "../../docs/producers.md")
	section := page.Under("Delegate to another deployer")
	steps, checks := section.Code(t, "sh"), section.Code(t, "bash")
	script := slices.Concat(page.Under("Sign an output").Code(t, "sh"), []string{
		steps[0],
		"VERIFIERD_TOKEN=$ADMIN_TOKEN verifierd keys pin acme acme.key.pub",
		"VERIFIERD_TOKEN=$ADMIN_TOKEN verifierd keys pin globex globex.key.pub",
		checks[0],
		strings.TrimSpace(checks[0]) + " || true",
		steps[1],
		checks[1],
		steps[2],
		"verifierd verify final.json --output final.txt --expect-allowed-deployers acme,globex",
	})

	server := servertest.Start(t)
	path := []string{filepath.Dir(binarytest.Path(t, "attest")), filepath.Dir(binarytest.Path(t, "verifierd")), os.Getenv("PATH")}
	printed := doctest.Shell(t, t.TempDir(), strings.Join(script, "\n"), "PATH="+strings.Join(path, ":"),
		"VERIFIERD_URL="+server.URL, "ADMIN_TOKEN="+server.Admin.Token, "VERIFIERD_TOKEN="+server.Admin.Enrol("writer", "consumer").Token)
	verdicts := slices.Compact(regexp.MustCompile(`(?m)^accepted$|nonce_replayed`).FindAllString(printed, -1))
	if !slices.Equal(verdicts, []string{"accepted", "nonce_replayed", "accepted"}) {
		t.Errorf("the verdicts are %q in\n%s", verdicts, printed)
	}
}
