package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/verifierd/verifierd/internal/datadir"
)

func variableFor(flag *pflag.Flag) string {
	return "VERIFIERD_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
}

// bindEnvironment gives each flag that the command has so far a variable, such as
// VERIFIERD_DATA_DIR for --data-dir. Values are read late, so that help never shows one.
func bindEnvironment(cmd *cobra.Command) {
	var bound []*pflag.Flag
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		flag.Usage += " [$" + variableFor(flag) + "]"
		bound = append(bound, flag)
	})
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		for _, flag := range bound {
			if value := os.Getenv(variableFor(flag)); value != "" && !flag.Changed {
				if bad := flag.Value.Set(value); bad != nil {
					err = errors.Join(err, fmt.Errorf("%s: %w", variableFor(flag), bad))
				}
			}
		}
		return err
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
