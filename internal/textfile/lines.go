package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// ErrLongLine reports a line over its reader's limit.
var ErrLongLine = errors.New("the line is too long")

// LineReader reads NDJSON in bounded memory. Unlike a bufio.Scanner, it can go on after a long line.
type LineReader struct {
	// Number is that of the last line read, from 1, blank lines included.
	Number int

	source   *bufio.Reader
	limit    int
	line     []byte
	skipping bool // within a line that was refused
}

// NewLineReader returns a reader of lines of at most limit bytes.
func NewLineReader(r io.Reader, limit int) *LineReader {
	return &LineReader{source: bufio.NewReaderSize(r, 32<<10), limit: limit}
}

// Next returns the next line that is not blank, trimmed and good until the
// next call, or io.EOF. A line that a failed read cut short is never returned.
func (l *LineReader) Next() ([]byte, error) {
	for l.line = l.line[:0]; ; {
		piece, err := l.source.ReadSlice('\n')
		unfinished := errors.Is(err, bufio.ErrBufferFull)
		if err != nil && !unfinished && (err != io.EOF || len(l.line)+len(piece) == 0) { //nolint:errorlint // a wrapped EOF is a failure
			return nil, err
		}
		if l.skipping {
			l.skipping = unfinished
			continue
		}
		l.line = append(l.line, piece...)
		if len(l.line) > l.limit+len("\r\n") {
			l.Number, l.skipping = l.Number+1, unfinished
			return nil, ErrLongLine
		}
		if unfinished {
			continue
		}
		l.Number++
		if line := bytes.Trim(l.line, " \t\r\n"); len(line) > 0 {
			return line, nil
		}
		l.line = l.line[:0]
	}
}
