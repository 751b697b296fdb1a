package verifierdcli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/datadir"
)

// neverEmpty lists the flags that choose a credential, a server or what to trust. An
// empty value, as from a secret that failed to load, must not fall back on the default:
// the command would then act as another caller, or on other replay state.
var neverEmpty = []string{"url", "data-dir", "ca-file", "database-url", "log-key", "log-key-file", "tls-cert", "tls-key"}

func variableFor(flag *pflag.Flag) string {
	return "VERIFIERD_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
}

// flagOrVariable returns the value of a flag if it was given, and otherwise that of its
// variable, which is "" if that is unset. It refuses an empty value for a flag in neverEmpty.
func flagOrVariable(flag *pflag.Flag) (string, error) {
	required := slices.Contains(neverEmpty, flag.Name)
	if flag.Changed {
		if required && strings.TrimSpace(flag.Value.String()) == "" {
			return "", fmt.Errorf("--%s must not be empty", flag.Name)
		}
		return flag.Value.String(), nil
	}
	if required {
		if _, err := setting.Credential(variableFor(flag)); err != nil {
			return "", err
		}
	}
	return os.Getenv(variableFor(flag)), nil
}

// bindEnvironment gives each flag that the command has so far a variable, such as
// VERIFIERD_DATA_DIR for --data-dir. Values are read late, so that help never shows one.
func bindEnvironment(cmd *cobra.Command) {
	var bound []*pflag.Flag
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		flag.Usage += " [$" + variableFor(flag) + "]"
		bound = append(bound, flag)
	})
	cmd.PreRunE = func(*cobra.Command, []string) error {
		var problems []error
		for _, flag := range bound {
			value, err := flagOrVariable(flag)
			if value != "" && !flag.Changed {
				err = setting.SetFromVariable(flag, variableFor(flag), value)
			}
			problems = append(problems, err)
		}
		return errors.Join(problems...)
	}
}

// storage says where a server keeps things, for commands that work on that directly.
type storage struct {
	dataDir     string
	databaseURL string
}

func (s *storage) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.dataDir, "data-dir", "", "directory for keys, tokens and the embedded database (default ~/.local/share/verifierd)")
	cmd.Flags().StringVar(&s.databaseURL, "database-url", "", "PostgreSQL to use in place of the embedded one")
}

func (s *storage) dir() (datadir.Dir, error) {
	if s.dataDir != "" {
		return datadir.Dir(s.dataDir), nil
	}
	return datadir.Default()
}
