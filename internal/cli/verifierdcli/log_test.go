package verifierdcli_test

import (
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/testkit/doctest"
)

func TestLogGuide(t *testing.T) {
	server := localServer(t)
	script := strings.Join(doctest.Read(t, "../../../docs/log.md").Code(t, "sh"), "\n")
	printed := doctest.Shell(t, t.TempDir(), script, "VERIFIERD_DATA_DIR="+string(server.Config.DataDir), "VERIFIERD_DATABASE_URL="+server.Config.DatabaseURL)
	wantMatch(t, printed, `(?s)\ncase-17/\S+\.json\nPROVEN: verdict \S+ is an ACCEPT\n.*\nThe log extends the checkpoint that was kept.\nCLEAN: `)
}
