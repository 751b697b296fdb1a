package backup

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/postgres/embedded"
)

// moveObjects is a psql script that moves verifierd's objects from the schema :source to :target.
const moveObjects = `
SELECT format('ALTER TABLE %s SET SCHEMA %I', oid::regclass, :'target') FROM pg_class
	WHERE relnamespace = quote_ident(:'source')::regnamespace AND relname = ANY (:'names') \gexec
SELECT CASE WHEN proconfig::text LIKE '%search_path=%' THEN format('ALTER FUNCTION %s SET search_path = %I, pg_temp', oid::regprocedure, :'target') END,
	format('ALTER FUNCTION %s SET SCHEMA %I', oid::regprocedure, :'target') FROM pg_proc
	WHERE pronamespace = quote_ident(:'source')::regnamespace AND proname = ANY (:'names') \gexec
`

// A loadPlan says which entries of a dump to load, and where they go.
type loadPlan struct {
	dump    string
	entries []string
	// source is the objects' schema in the dump, and target the one in which they must end up.
	source, target string
}

// planLoad reads a dump's table of contents. It creates the dump's schema if the database lacks
// it, because the dump's statements name that schema.
func planLoad(ctx context.Context, pool *pgxpool.Pool, dump string) (*loadPlan, error) {
	source, entries, err := selectEntries(ctx, pool, dump)
	if err != nil {
		return nil, err
	}
	var exists bool
	if err := pool.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1::text)", source).Scan(&exists); err != nil {
		return nil, fmt.Errorf("looking for the schema %q: %w", source, err)
	}
	if !exists {
		if _, err := pool.Exec(ctx, "CREATE SCHEMA "+pgx.Identifier{source}.Sanitize()); err != nil {
			return nil, fmt.Errorf("creating the backup's schema %q: %w", source, err)
		}
	}
	plan := &loadPlan{dump: dump, entries: entries, source: source}
	err = pool.QueryRow(ctx, "SELECT CASE WHEN $1::text = ANY (current_schemas(false)) THEN $1::text ELSE coalesce(current_schema(), '') END", source).Scan(&plan.target)
	if err != nil {
		return nil, fmt.Errorf("reading the search path: %w", err)
	}
	if plan.target == "" {
		return nil, errors.New("no schema in the role's search_path exists: create one")
	}
	return plan, nil
}

// selectEntries returns the schema of verifierd's objects in a dump, and their entries' ids.
func selectEntries(ctx context.Context, pool *pgxpool.Pool, dump string) (schema string, ids []string, err error) {
	all, err := readContents(ctx, dump)
	if err != nil {
		return "", nil, err
	}
	var current string
	if err := pool.QueryRow(ctx, "SELECT coalesce(current_schema(), '')").Scan(&current); err != nil {
		return "", nil, fmt.Errorf("reading the search path: %w", err)
	}
	schema, err = all.ownSchema(current)
	if err != nil {
		return "", nil, err
	}
	ids, err = all.selectOwn(schema)
	return schema, ids, err
}

// load loads the dump in one transaction. pg_restore only turns it into SQL, which psql then runs,
// because a pg_restore that is newer than the server fails when it connects by itself.
func (p *loadPlan) load(ctx context.Context, pool *pgxpool.Pool) error {
	pgRestore, err := embedded.NewestClient("pg_restore")
	if err != nil {
		return err
	}
	psql, err := embedded.NewestClient("psql")
	if err != nil {
		return err
	}
	names := slices.Concat(ownObjects["TABLE"], ownObjects["SEQUENCE"], ownObjects["FUNCTION"])
	execute, err := clientCommand(ctx, pool, psql, "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--set=VERBOSITY=terse",
		"--set=source="+p.source, "--set=target="+p.target, "--set=names={"+strings.Join(names, ",")+"}")
	if err != nil {
		return err
	}
	execute.Env = append(execute.Env, "PGTARGETSESSIONATTRS=read-write") // the URL may name several hosts
	ending := "COMMIT;\n"
	if p.source != p.target {
		ending = moveObjects + ending
	}

	script, sink := io.Pipe()
	convert := exec.CommandContext(ctx, pgRestore, "--file=-", "--use-list=/dev/stdin",
		"--no-owner", "--no-privileges", "--no-tablespaces", "--", p.dump)
	convert.Stdin = strings.NewReader(strings.Join(p.entries, ";\n") + ";\n")
	convert.Stdout = sink
	// If pg_restore fails, so does the read of its script. psql then gets no COMMIT, and rolls back.
	converted := make(chan error, 1)
	go func() {
		err := run(convert)
		converted <- err
		sink.CloseWithError(err)
	}()
	defer script.Close() // ends pg_restore, if psql has failed
	body, err := portableScript(script)
	if err != nil {
		return err
	}
	execute.Stdin = io.MultiReader(strings.NewReader("BEGIN;\n"), body, strings.NewReader(ending))
	err = run(execute)
	select {
	case convertErr := <-converted:
		return cmp.Or(convertErr, err)
	default:
		return err
	}
}

// portableScript rewrites the one setting in the preamble of pg_restore's script that servers
// before version 17 lack.
func portableScript(script io.Reader) (io.Reader, error) {
	var preamble strings.Builder
	lines := bufio.NewReader(script)
	for {
		line, err := lines.ReadString('\n')
		if err != nil {
			return nil, fmt.Errorf("reading the dump: %w", err)
		}
		if line == "SET transaction_timeout = 0;\n" {
			line = "SELECT pg_catalog.set_config(name, '0', false) FROM pg_catalog.pg_settings WHERE name = 'transaction_timeout';\n"
		}
		preamble.WriteString(line)
		if strings.HasPrefix(line, "-- Name: ") { // the first object
			return io.MultiReader(strings.NewReader(preamble.String()), lines), nil
		}
	}
}
