package client_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/verifierd/verifierd"

// goList runs `go list -deps`, and returns the distinct words that it printed.
func goList(t *testing.T, arguments ...string) []string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command("go", append([]string{"list", "-deps"}, arguments...)...)
	cmd.Stderr = &stderr
	printed, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &stderr)
	}
	return slices.Compact(slices.Sorted(strings.FieldsSeq(string(printed))))
}

func TestClientLinksNeitherSignerNorServer(t *testing.T) {
	for _, name := range goList(t, ".") {
		if strings.Contains(name, "/attest") || strings.Contains(name, "jackc") || strings.Contains(name, "internal/verify") {
			t.Errorf("client links %s", name)
		}
	}
}

// The tests count too, because `go mod tidy` records their modules in a user's go.sum.
func TestNeitherTheClientNorTheSignerNeedsCEL(t *testing.T) {
	for _, name := range goList(t, "-test", ".", "../attest", "../cmd/attest") {
		if strings.HasPrefix(name, "cel.dev/") {
			t.Fatalf("%s is needed", name)
		}
	}
}

// In a user's module, `go mod tidy` records the modules of every package that the client
// links, and also the modules that the tests of those packages import.
func TestImportingTheClientAddsFewModules(t *testing.T) {
	const limit = 11
	linked := goList(t, "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", ".")
	own := slices.DeleteFunc(linked, func(name string) bool { return !strings.HasPrefix(name, module) })
	modules := goList(t, append([]string{"-test", "-f", "{{with .Module}}{{.Path}}{{end}}"}, own...)...)
	if len(modules) > limit || !slices.Contains(modules, module) {
		t.Errorf("importing the client needs %d modules, and the limit is %d: %q", len(modules), limit, modules)
	}
}
