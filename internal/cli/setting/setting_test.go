package setting_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/setting"
)

const secret = "9s3cr3t"

func newCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "tool", Args: setting.NoArgs, Run: func(*cobra.Command, []string) {}, SilenceErrors: true, SilenceUsage: true}
	cmd.SetFlagErrorFunc(setting.FlagError)
	cmd.Flags().Bool("switch", false, "")
	cmd.Flags().Int("count", 0, "")
	cmd.Flags().Duration("wait", 0, "")
	cmd.Flags().Func("colour", "", func(value string) error { return fmt.Errorf("%q is not a colour", value) })
	return cmd
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret[2:]) {
		t.Errorf("got the error %v, want one with %q and without the value", err, want)
	}
}

func TestErrorsDoNotRepeatAValue(t *testing.T) {
	for prefix, want := range map[string]string{
		"--switch=": "--switch must be true or false",
		"--count=":  "--count must be a number",
		"--wait=":   "--wait must be a duration",
		"--colour=": "--colour: the value is not a colour",
		"--tokn=":   "unknown flag: --tokn",
		"-token=":   "unknown flag: -t;",
		"---token=": "bad flag syntax",
		"":          "takes only flags",
	} {
		cmd := newCommand()
		cmd.SetArgs([]string{prefix + secret})
		wantError(t, cmd.Execute(), want)
	}
	cmd := newCommand()
	setting.Attest.BindAll(cmd)
	t.Setenv("ATTEST_WAIT", secret)
	wantError(t, setting.Attest.Apply(cmd), "ATTEST_WAIT must be a duration")
}

func TestACredentialMayBeUnsetButNotEmpty(t *testing.T) {
	const variable = "SETTING_TEST_TOKEN"
	if value, err := setting.Credential(variable); value != "" || err != nil {
		t.Errorf("unset, it gave %q, %v", value, err)
	}
	for _, blank := range []string{"", " \r\n"} {
		t.Setenv(variable, blank)
		_, err := setting.Credential(variable)
		wantError(t, err, variable+" is set but empty")
	}
	for _, saved := range []string{secret + "\n", "\uFEFF" + secret + "\r\n", `"` + secret + `"`} {
		t.Setenv(variable, saved)
		if value, err := setting.Credential(variable); value != secret || err != nil {
			t.Errorf("set to %q, it gave %q, %v", saved, value, err)
		}
	}
	t.Setenv(variable, `""`)
	_, err := setting.Credential(variable)
	wantError(t, err, variable+": the token is empty")
}
