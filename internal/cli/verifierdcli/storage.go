package verifierdcli

import (
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/datadir"
)

// storage holds the flags that locate a server's data directory and database, for the
// commands that open them directly.
type storage struct {
	dataDir     string
	databaseURL string
}

func (s *storage) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.dataDir, "data-dir", "", "directory for keys, tokens and the embedded database (default ~/.local/share/verifierd)")
	cmd.Flags().StringVar(&s.databaseURL, "database-url", "", "URL of a PostgreSQL database to use instead of the embedded one")
}

func (s *storage) dir() (datadir.Dir, error) {
	if s.dataDir != "" {
		return datadir.Dir(s.dataDir), nil
	}
	return datadir.Default()
}
