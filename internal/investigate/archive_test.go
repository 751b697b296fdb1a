package investigate

import "testing"

// LimitArchive is for a test that does not run in parallel.
func LimitArchive(t *testing.T, bytes int) {
	before := maxArchiveBytes
	maxArchiveBytes = bytes
	t.Cleanup(func() { maxArchiveBytes = before })
}
