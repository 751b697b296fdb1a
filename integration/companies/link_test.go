package companies_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/testkit/binarytest"
)

func TestVerifierdDoesNotLinkTheSigner(t *testing.T) {
	t.Parallel()
	// The signer's own program shows that the search finds what is there.
	for program, want := range map[string]bool{"verifierd": false, "attest": true} {
		symbols := run(t, exec.Command("go", "tool", "nm", binarytest.Path(t, program)))
		if got := strings.Contains(symbols, " github.com/verifierd/verifierd/attest."); got != want {
			t.Errorf("%s links attest: %t, want %t", program, got, want)
		}
	}
}
