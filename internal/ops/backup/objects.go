package backup

import (
	"context"
	"fmt"
	"io/fs"
	"regexp"

	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/migrations"
)

// ownObjects lists the names of verifierd's objects by kind: TABLE, SEQUENCE or FUNCTION. A
// database may also hold extensions, publications and other programs' objects. Those may need a
// superuser, or software that another server lacks, so they are never restored.
var ownObjects = readOwnObjects()

func readOwnObjects() map[string][]string {
	create := regexp.MustCompile(`(?m)^\s*CREATE (?:OR REPLACE |UNLOGGED )?(TABLE|SEQUENCE|FUNCTION) (?:IF NOT EXISTS )?(\w+)`)
	objects := map[string][]string{"TABLE": {"schema_migrations"}}
	files, _ := fs.Glob(migrations.Files, "*.sql") // embedded files cannot fail to be read
	for _, file := range files {
		text, _ := fs.ReadFile(migrations.Files, file)
		for _, match := range create.FindAllStringSubmatch(string(text), -1) {
			objects[match[1]] = append(objects[match[1]], match[2])
		}
	}
	return objects
}

// excludeOtherTables returns the arguments that keep pg_dump from reading other programs' tables,
// views and sequences, which our role may not be allowed to read.
func excludeOtherTables(ctx context.Context, db postgres.Querier) ([]string, error) {
	rows, _ := db.Query(ctx, `
		WITH own AS (SELECT to_regclass(name)::oid AS oid FROM unnest($1::text[] || $2::text[]) AS name)
		SELECT format('--exclude-table="%s"."%s"', replace(nspname, '"', '""'), replace(relname, '"', '""'))
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND nspname !~ '^pg_' AND nspname <> 'information_schema'
		  AND NOT EXISTS (SELECT FROM own WHERE own.oid = c.oid)
		  AND NOT EXISTS (SELECT FROM pg_depend JOIN own ON own.oid = refobjid
		                  WHERE classid = 'pg_class'::regclass AND objid = c.oid AND relkind = 'S')`,
		ownObjects["TABLE"], ownObjects["SEQUENCE"])
	args, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, fmt.Errorf("listing other programs' tables: %w", err)
	}
	return args, nil
}
