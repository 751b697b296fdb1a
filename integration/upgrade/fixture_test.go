// Package upgrade_test checks that today's programs open what released ones
// stored. Each directory in testdata was written by one release, and is frozen.
package upgrade_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { os.Exit(binarytest.Main(m, pgtest.Main)) }

// The files of a fixture.
const (
	manifestFile   = "manifest.json"
	databaseFile   = "database.sql"
	checkpointFile = "checkpoint.txt"
	dataDir        = "data"
	backupDir      = "backup"
	evidenceDir    = "evidence"
)

// maxLifetime is a century. A fixture's receipts are valid from 2020 to 2100,
// so that the tests do not depend on today's date.
const maxLifetime = "--max-lifetime=876000h"

const accepted api.Reason = ""

// A manifest records what the release answered, and what must hold after an upgrade.
type manifest struct {
	LogKey string `json:"log_key"`
	// Tokens holds each caller's secret by name.
	Tokens   map[string]string `json:"tokens"`
	Verdicts []pastVerdict     `json:"verdicts"`
	Reads    []read            `json:"reads"`
	Probes   []probe           `json:"probes"`
}

// A pastVerdict is one that the release gave.
type pastVerdict struct {
	Name   string         `json:"name"`
	ID     string         `json:"id"`
	Answer jsontext.Value `json:"answer"`
	// EvidenceKey checks the verdict's evidence file. It is empty, and there is
	// no file, if the verdict's leaf was still queued when the release stopped.
	EvidenceKey string `json:"evidence_key,omitzero"`
}

// A read is a GET request and the release's answer to it.
type read struct {
	Caller string         `json:"caller"`
	Path   string         `json:"path"`
	Status int            `json:"status"`
	Body   jsontext.Value `json:"body,omitzero"`
	// Grows marks a list to which an upgrade or a restore may add items.
	Grows bool `json:"grows,omitzero"`
}

// A probe is a verification to make after the upgrade.
type probe struct {
	Name    string         `json:"name"`
	Caller  string         `json:"caller"`
	Request jsontext.Value `json:"request"`
	Want    api.Reason     `json:"want"`
	// Earlier is the id of the release's verdict that the answer must repeat or refer to.
	Earlier string `json:"earlier,omitzero"`
}

// run returns a command's standard output, and fails the test unless it succeeds.
func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout)
}

// execute runs SQL statements on a connection of their own.
func execute(t *testing.T, databaseURL, sql string) {
	t.Helper()
	conn := must.Get(pgx.Connect(t.Context(), databaseURL))
	defer conn.Close(t.Context())
	if _, err := conn.Exec(t.Context(), sql); err != nil {
		t.Fatal(err)
	}
}
