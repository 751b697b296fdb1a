package postgres

import (
	"context"
	"fmt"
)

// UnsafeSettings is an SQL expression for the names of the server's settings that are off, and
// so let a power cut lose confirmed commits. It is the empty string if there are none.
const UnsafeSettings = `concat_ws(' and ',
	CASE current_setting('fsync') WHEN 'off' THEN 'fsync' END,
	CASE current_setting('full_page_writes') WHEN 'off' THEN 'full_page_writes' END)`

// NotDurableError reports that the server could lose commits in a power cut. Its value names the
// settings that are off, as UnsafeSettings gives them.
type NotDurableError string

func (settings NotDurableError) Error() string {
	return fmt.Sprintf("PostgreSQL runs with %s off, so a power cut could lose accepts and revocations: change that, "+
		"or give verifierd serve --assume-durable-storage if the host makes commits durable in another way", string(settings))
}

// CheckDurable returns a NotDurableError unless the server's settings keep commits over a power cut.
func CheckDurable(ctx context.Context, db Querier) error {
	var settings string
	if err := db.QueryRow(ctx, "SELECT "+UnsafeSettings).Scan(&settings); err != nil {
		return fmt.Errorf("read PostgreSQL's durability settings: %w", err)
	}
	if settings != "" {
		return NotDurableError(settings)
	}
	return nil
}
