package investigate

import "testing"

// LimitCache is for a test that does not run in parallel.
func LimitCache(t *testing.T, bytes int) {
	before := maxCachedBytes
	maxCachedBytes = bytes
	t.Cleanup(func() { maxCachedBytes = before })
}
