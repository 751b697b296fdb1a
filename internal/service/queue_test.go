package service

import (
	"errors"
	"testing"
	"time"
)

// With no pool, a job that was sent to the database would panic.
func TestAJobThatWaitedTooLongIsRefusedUnsent(t *testing.T) {
	j := &job{ctx: t.Context(), queued: time.Now().Add(-2 * maxQueueTime), done: make(chan error, 1)}
	new(Service).commit([]*job{j})
	if err := <-j.done; !errors.Is(err, errOverloaded) {
		t.Errorf("got %v", err)
	}
}
