package verifierdcli_test

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

func TestEventsAreFollowedOldestFirstUntilAnInterrupt(t *testing.T) {
	server := localServer(t)
	server.Admin.Pin("acme")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "verifierd", "events", "--follow", "--json", "--action", "key_pinned", "--data-dir", string(server.Config.DataDir))
	lines := bufio.NewScanner(must.Get(cmd.StdoutPipe()))
	must.Do(cmd.Start())
	want := func(deployer string) {
		t.Helper()
		var event api.Event
		if !lines.Scan() || json.Unmarshal(lines.Bytes(), &event) != nil || event.DeployerName() != deployer {
			t.Fatalf("got %s, want the key of %s", lines.Bytes(), deployer)
		}
	}
	want("acme")
	server.Admin.Pin("globex")
	server.Admin.Pin("initech")
	want("globex")
	want("initech")
	must.Do(cmd.Process.Signal(os.Interrupt))
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
}
