package verifierdcli

import (
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/datadir"
)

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
