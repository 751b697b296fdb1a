package submission

import (
	"bytes"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/strictjson"
)

// Lines splits an NDJSON batch into its requests, skipping blank lines. The lines share memory
// with body. A batch with too many lines is errkind.TooLarge.
func Lines(body []byte) (lines [][]byte, err error) {
	for line := range bytes.Lines(strictjson.TrimBOM(body)) {
		line = bytes.Trim(line, " \t\r\n")
		if len(line) == 0 {
			continue
		}
		lines = append(lines, line)
		if len(lines) > api.MaxBatchLines {
			return nil, errkind.TooLarge.Errorf("a batch may have at most %d lines", api.MaxBatchLines)
		}
	}
	return lines, nil
}
