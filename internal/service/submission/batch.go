package submission

import (
	"bytes"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/strictjson"
)

// Lines splits an NDJSON batch into its requests, skipping blank lines.
func Lines(body []byte) (lines [][]byte, err error) {
	for line := range bytes.Lines(strictjson.TrimBOM(body)) {
		if line = bytes.Trim(line, " \t\r\n"); len(line) == 0 {
			continue
		}
		if lines = append(lines, line); len(lines) > api.MaxBatchLines {
			return nil, errkind.TooLarge.Errorf("a batch may have at most %d lines", api.MaxBatchLines)
		}
	}
	return lines, nil
}
