package verifierdcli_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/testkit/doctest"
)

func TestPoliciesGuide(t *testing.T) {
	page := doctest.Read(t, "../../../docs/policies.md")
	script := "exec 2>&1\n" + strings.Join(page.Code(t, "sh"), "\n")
	printed := doctest.Shell(t, t.TempDir(), script, "VERIFIERD_DATA_DIR="+string(localServer(t).Config.DataDir))

	outcomes := regexp.MustCompile(`(?m)^((NOT )?PAID|failed policy|examined|rejected: policy_denied|valid$)[^:\n]*(: [\w. -]+$)?`).FindAllString(printed, -1)
	outcomes = slices.DeleteFunc(outcomes, func(line string) bool { return strings.HasSuffix(line, "so far") })
	want := []string{
		"PAID: Refund 40.", "PAID: Refund 900.", "PAID: Refund 25.",
		"examined 3, would deny 2", "examined 3, would deny 1",
		"failed policy payments (monitor): allowed_deployers", "PAID: Refund 30.",
		"PAID: Refund 60.",
		"rejected: policy_denied at position 0", "failed policy payments (enforce): refund-limit", "NOT PAID: Refund 5000.",
		"rejected: policy_denied at position 0", "failed policy payments (enforce): allowed_deployers", "NOT PAID: Refund 35.",
		"valid",
	}
	if !slices.Equal(outcomes, want) {
		t.Errorf("got %q\nwant %q\nin\n%s", outcomes, want, printed)
	}
	wantMatch(t, printed, `payments has no policy(?s:.*) payments +consumer .* no policy\n`)
	wantMatch(t, printed, `RESULT +LEAF +FAILED AT\n.* payments +accepted +initech / refunds +-\n1 failed in monitor mode`)
	wantMatch(t, printed, `Checked as payments, under payments \(enforce\).\n$`)

	verdictID := regexp.MustCompile(`[0-9a-f-]{36}`)
	for _, shown := range page.Code(t, "text") {
		if !strings.Contains(verdictID.ReplaceAllString(printed, "ID"), verdictID.ReplaceAllString(shown, "ID")) {
			t.Errorf("the page shows\n%s\nbut its commands print\n%s", shown, printed)
		}
	}
}
