package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// ErrLongLine reports a line over its reader's limit.
var ErrLongLine = errors.New("the line is too long")

// LineReader reads lines, such as those of NDJSON, in bounded memory. Unlike a
// bufio.Scanner, it can continue after a line that is too long.
type LineReader struct {
	// Number is the line number of the last line read. It starts at 1, and counts blank
	// lines too.
	Number int

	source   *bufio.Reader
	limit    int
	line     []byte
	skipping bool // whether the rest of a line that was too long is being discarded
}

// NewLineReader returns a reader of lines of at most limit bytes.
func NewLineReader(r io.Reader, limit int) *LineReader {
	return &LineReader{source: bufio.NewReaderSize(r, 32<<10), limit: limit}
}

// Next returns the next line that is not blank, without surrounding white space. The
// slice is valid until the next call. It returns io.EOF at the end, and
// [ErrLongLine] for a line over the limit, which the next call skips. If a read
// fails, it returns that error and never the incomplete line.
func (l *LineReader) Next() ([]byte, error) {
	l.line = l.line[:0]
	for {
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
			l.Number++
			l.skipping = unfinished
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
