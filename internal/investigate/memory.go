package investigate

import "context"

// Memory shares out the bytes of stored evidence that queries may hold at once.
type Memory interface {
	// HoldEvidence waits until the caller may hold this many bytes, or returns an error. The
	// function that it returns releases them, and must be called exactly once.
	HoldEvidence(ctx context.Context, caller string, bytes int64) (release func(), err error)
}
