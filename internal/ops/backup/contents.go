package backup

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/verifierd/verifierd/internal/postgres/embedded"
)

// An entry is one object in a dump's table of contents.
type entry struct {
	id string
	// description is the object's kind, schema, name and owner. They are separated by spaces, and
	// may also hold spaces.
	description string
	dependsOn   []string
}

// contents is a dump's table of contents, in the order of loading.
type contents []entry

var entryPattern = regexp.MustCompile(`(?m)^(\d+); \d+ \d+ (.*)(?:\n;\tdepends on:(.*))?`)

// readContents lists a dump with the newest pg_restore, since an older one cannot read a newer
// pg_dump's format.
func readContents(ctx context.Context, dump string) (contents, error) {
	program, err := embedded.NewestClient("pg_restore")
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, program, "--list", "--verbose", "--", dump)
	cmd.Env = append(cmd.Environ(), "LC_ALL=C")
	var listing strings.Builder
	cmd.Stdout = &listing
	if err := run(cmd); err != nil {
		if strings.Contains(err.Error(), "unsupported version") {
			return nil, fmt.Errorf("%w\nA newer pg_dump wrote this backup: install the client programs of that version or a later one", err)
		}
		return nil, err
	}
	var all contents
	for _, match := range entryPattern.FindAllStringSubmatch(listing.String(), -1) {
		all = append(all, entry{id: match[1], description: match[2], dependsOn: strings.Fields(match[3])})
	}
	return all, nil
}

var registryPattern = regexp.MustCompile(`^TABLE DATA (.+?) registry_events `)

// ownSchema returns the schema that holds verifierd's tables. If the dump has several such schemas,
// it returns the preferred one.
func (c contents) ownSchema(preferred string) (string, error) {
	var schemas []string
	for _, e := range c {
		if match := registryPattern.FindStringSubmatch(e.description); match != nil {
			schemas = append(schemas, match[1])
		}
	}
	switch {
	case len(schemas) == 0:
		return "", errors.New("the dump holds none of verifierd's data")
	case len(schemas) == 1:
		return schemas[0], nil
	case slices.Contains(schemas, preferred):
		return preferred, nil
	}
	return "", fmt.Errorf("the dump holds verifierd's tables in the schemas %q: create the one that you want, and put it first in the role's search_path", schemas)
}

// partPattern matches the kinds of entry that are part of a table or a sequence.
var partPattern = regexp.MustCompile(`^(TABLE DATA|SEQUENCE|DEFAULT|CONSTRAINT|CHECK CONSTRAINT|FK CONSTRAINT|INDEX|TRIGGER) `)

// selectOwn returns the ids of verifierd's objects in a schema, and of the parts that depend on
// those objects alone. So it leaves out a trigger that calls another program's function. It fails
// if one of verifierd's tables cannot be created without another program's object.
func (c contents) selectOwn(schema string) ([]string, error) {
	others := make(map[string]string) // the descriptions of the entries that are not selected, by id
	for _, e := range c {
		if !strings.HasPrefix(e.description, "SCHEMA ") {
			others[e.id] = e.description
		}
	}
	var selected []string
	isOther := func(id string) bool { return others[id] != "" }
	isSelected := func(id string) bool { return slices.Contains(selected, id) }
	for _, e := range c {
		needed := slices.IndexFunc(e.dependsOn, isOther)
		own := e.isOwnObject(schema)
		if own && needed >= 0 {
			return nil, fmt.Errorf("%s depends on %s, which is not verifierd's and cannot be restored: undo that change to the schema",
				e.description, others[e.dependsOn[needed]])
		}
		if own || needed < 0 && partPattern.MatchString(e.description) && slices.ContainsFunc(e.dependsOn, isSelected) {
			selected = append(selected, e.id)
			delete(others, e.id)
		}
	}
	return selected, nil
}

func (e entry) isOwnObject(schema string) bool {
	kind, _, _ := strings.Cut(e.description, " ")
	rest, ok := strings.CutPrefix(e.description, kind+" "+schema+" ")
	end := strings.IndexAny(rest, " (")
	return ok && end > 0 && slices.Contains(ownObjects[kind], rest[:end])
}
