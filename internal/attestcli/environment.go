package attestcli

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const variableAnnotation = "variable"

// fromEnvironment lets ATTEST_SOME_FLAG stand in for --some-flag.
func fromEnvironment(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		variable := "ATTEST_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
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
			err = setFromVariable(cmd.Flags(), flag, variables[0])
		}
	})
	return err
}

func setFromVariable(flags *pflag.FlagSet, flag *pflag.Flag, variable string) error {
	values := []string{os.Getenv(variable)}
	if _, repeats := flag.Value.(pflag.SliceValue); repeats {
		values = strings.Split(values[0], ",")
	}
	for _, value := range values {
		if value == "" {
			continue
		}
		if err := flags.Set(flag.Name, value); err != nil {
			return fmt.Errorf("%s: %w", variable, err)
		}
	}
	return nil
}
