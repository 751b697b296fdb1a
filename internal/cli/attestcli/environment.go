package attestcli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/verifierd/verifierd/internal/cli/setting"
)

const variableAnnotation = "variable"

// credentialFlags say who signs and who is trusted. Their variables may be unset
// but not empty, so that a secret that failed to load never selects a default.
var credentialFlags = []string{"key", "older-key", "grant", "token-file", "tls-key", "partner-ca"}

func variableFor(flagName string) string {
	return "ATTEST_" + strings.ToUpper(strings.ReplaceAll(flagName, "-", "_"))
}

// settingName is what an error calls a setting that has both a flag and a variable.
func settingName(flagName string) string {
	return "--" + flagName + " or " + variableFor(flagName)
}

// fromEnvironment lets ATTEST_SOME_FLAG stand in for --some-flag. Variables are
// read after parsing, so that --help never shows one's value as a default.
func fromEnvironment(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		variable := variableFor(name)
		cobra.CheckErr(cmd.Flags().SetAnnotation(name, variableAnnotation, []string{variable}))
		cmd.Flags().Lookup(name).Usage += " [$" + variable + "]"
	}
}

// readEnvironment also refuses an empty flag, which is most often an unset
// shell variable: --parent "$PARENT" must not quietly sign a root.
func readEnvironment(cmd *cobra.Command) (err error) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		switch variables := flag.Annotations[variableAnnotation]; {
		case err != nil:
		case flag.Changed && flag.Value.Type() == "string" && flag.Value.String() == "":
			err = fmt.Errorf("--%s is empty", flag.Name)
		case !flag.Changed && variables != nil:
			err = setFromVariable(flag, variables[0])
		}
	})
	return err
}

func setFromVariable(flag *pflag.Flag, variable string) (err error) {
	text := os.Getenv(variable)
	if slices.Contains(credentialFlags, flag.Name) {
		if text, err = setting.Credential(variable); err != nil {
			return err
		}
	}
	values := []string{text}
	if _, repeats := flag.Value.(pflag.SliceValue); repeats {
		values = strings.Split(text, ",")
	}
	for _, value := range values {
		if value == "" {
			continue
		}
		if err := setting.SetFromVariable(flag, variable, value); err != nil {
			return err
		}
		flag.Changed = true // cobra checks required flags by this
	}
	return nil
}
