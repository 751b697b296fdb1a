// Package migrations holds the schema, as the SQL files that build it in order.
package migrations

import "embed"

// Files are the migrations, named as golang-migrate expects.
//
//go:embed *.sql
var Files embed.FS
