package service

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/verifierd/verifierd/internal/auth"
)

// With no pool, a job that was sent to the database would panic.
func TestAJobThatWaitedTooLongIsRefusedUnsent(t *testing.T) {
	j := &job{ctx: t.Context(), queued: time.Now().Add(-2 * maxQueueTime), done: make(chan error, 1)}
	new(Service).commit([]*job{j})
	if err := <-j.done; !errors.Is(err, errOverloaded) {
		t.Errorf("got %v", err)
	}
}

// queued returns a queue of jobs, each written as its caller's name and its weight in quarters of a group.
func queued(t *testing.T, jobs string) *queue {
	q := newQueue(func() bool { return false })
	for word := range strings.FieldsSeq(jobs) {
		// An hour ahead, so that none is overdue however slow the test is.
		j := &job{caller: &auth.Principal{Name: word[:1]}, weight: int(word[1]-'0') * maxGroupWeight / 4, queued: time.Now().Add(time.Hour)}
		if err := q.put(j); err != nil {
			t.Fatal(err)
		}
	}
	q.close()
	return q
}

func groupsOf(q *queue) string {
	var groups []string
	for group := q.take(); group != nil; group = q.take() {
		var words []string
		for _, j := range group {
			words = append(words, fmt.Sprint(j.caller.Name, j.weight*4/maxGroupWeight))
		}
		groups = append(groups, strings.Join(words, " "))
	}
	return strings.Join(groups, " | ")
}

func TestCallersTakeTurnsWhenTheQueueOutgrowsAGroup(t *testing.T) {
	for jobs, want := range map[string]string{
		"a1 b1 a2":             "a1 b1 a2",
		"a4 a5 a6 a7 b1":       "a4 | b1 | a5 | a6 | a7",
		"a4 a5 b6 b7 c1":       "a4 | b6 | c1 | a5 | b7",
		"a2 a2 a2 a2 b9 a1 a1": "a2 a2 | b9 | a2 a2 | a1 a1",
	} {
		if got := groupsOf(queued(t, jobs)); got != want {
			t.Errorf("%s went as %s, want %s", jobs, got, want)
		}
	}
}

func TestAnOverdueJobDoesNotWaitForItsCallersTurn(t *testing.T) {
	q := queued(t, "a4 a5 b4")
	q.jobs[1].queued = time.Now().Add(-2 * maxQueueTime)
	if got, want := groupsOf(q), "a4 a5 | b4"; got != want || q.weight != 0 {
		t.Errorf("got %s with %d left, want %s", got, q.weight, want)
	}
}

func TestNoJobIsLeftWaiting(t *testing.T) {
	q := newQueue(func() bool { return false })
	var committers, callers sync.WaitGroup
	for range Committers {
		committers.Go(func() {
			for group := q.take(); group != nil; group = q.take() {
				for _, j := range group {
					j.done <- nil
				}
				runtime.Gosched()
				q.finish()
			}
		})
	}
	for caller, weight := range []int{0, 1, 1, minOverlapWeight, maxGroupWeight / 2, 2 * maxGroupWeight} {
		callers.Go(func() {
			for range 500 {
				j := &job{caller: &auth.Principal{Name: fmt.Sprint(caller % 3)}, weight: weight, queued: time.Now(), done: make(chan error, 1)}
				if err := q.put(j); err != nil {
					t.Error(err)
					return
				}
				select {
				case err := <-j.done:
					if err != nil {
						t.Error(err)
					}
				case <-time.After(time.Minute):
					t.Error("no committer woke for a job")
					return
				}
			}
		})
	}
	callers.Wait()
	q.close()
	committers.Wait()
}

func TestAGroupFillsForAWhileIfTheCoresAreCrowded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var contended atomic.Bool
		q := newQueue(contended.Load)
		defer q.close()
		for _, row := range []struct {
			contended bool
			jobs      int
			wait      time.Duration
		}{{false, 1, 0}, {true, 2, gatherTime}} {
			contended.Store(row.contended)
			start := time.Now()
			go func() {
				for range row.jobs {
					_ = q.put(&job{queued: time.Now()})
					time.Sleep(gatherTime / 4)
				}
			}()
			if group := q.take(); len(group) != row.jobs || time.Since(start) != row.wait {
				t.Errorf("%+v: got %d jobs after %s", row, len(group), time.Since(start))
			}
			q.finish()
			time.Sleep(gatherTime)
		}
	})
}
