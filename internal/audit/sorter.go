package audit

import (
	"bufio"
	"bytes"
	"container/heap"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
)

// runTallies is how many tallies are sorted in memory at once: under 4 MiB.
const runTallies = 1 << 16

// A sorter is an external merge sort of tallies: it writes sorted runs to a file, and then merges
// them. Its add method is safe for concurrent use.
type sorter struct {
	mu      sync.Mutex
	file    *os.File
	pending []record
	runs    []*io.SectionReader
	written int64
}

func newSorter(runLength int) (*sorter, error) {
	file, err := scratchFile()
	return &sorter{file: file, pending: make([]record, 0, runLength)}, err
}

func (s *sorter) add(t tally) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = append(s.pending, t.record())
	if len(s.pending) < cap(s.pending) {
		return nil
	}
	return s.spill()
}

func (s *sorter) spill() error {
	slices.SortFunc(s.pending, func(a, b record) int { return bytes.Compare(a[:], b[:]) })
	out := bufio.NewWriterSize(s.file, 64<<10)
	for i := range s.pending {
		_, _ = out.Write(s.pending[i][:]) // Flush reports it
	}
	size := int64(len(s.pending) * len(record{}))
	s.runs = append(s.runs, io.NewSectionReader(s.file, s.written, size))
	s.pending = s.pending[:0]
	s.written += size
	if err := out.Flush(); err != nil {
		return fmt.Errorf("writing the audit's temporary file: %w", err)
	}
	return nil
}

// each calls fn on everything that was added, in order.
func (s *sorter) each(fn func(tally) error) error {
	if err := s.spill(); err != nil {
		return err
	}
	var heads cursors
	for _, run := range s.runs {
		c := &cursor{rest: bufio.NewReaderSize(run, 1024)}
		if _, err := io.ReadFull(c.rest, c.head[:]); err == nil {
			heap.Push(&heads, c)
		} else if !errors.Is(err, io.EOF) {
			return err
		}
	}
	for len(heads) > 0 {
		c := heads[0]
		if err := fn(c.head.tally()); err != nil {
			return err
		}
		switch _, err := io.ReadFull(c.rest, c.head[:]); {
		case err == nil:
			heap.Fix(&heads, 0)
		case errors.Is(err, io.EOF):
			heap.Pop(&heads)
		default:
			return err
		}
	}
	return nil
}

type cursor struct {
	head record
	rest io.Reader
}

type cursors []*cursor

func (h cursors) Len() int           { return len(h) }
func (h cursors) Less(i, j int) bool { return bytes.Compare(h[i].head[:], h[j].head[:]) < 0 }
func (h cursors) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *cursors) Push(c any)        { *h = append(*h, c.(*cursor)) }

func (h *cursors) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
