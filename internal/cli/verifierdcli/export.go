package verifierdcli

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/investigate"
	"github.com/verifierd/verifierd/internal/textfile"
)

// cutOff is the last line of an export that failed. Its unclosed quote makes the file
// invalid as both CSV and JSON, so that no program mistakes it for a complete export.
const cutOff = `"this export was cut off, and is not complete`

// export prints every matching verdict. It parses each record, so that it detects a
// truncated one even if a proxy ended the response normally.
func (s *session) export(query url.Values, format api.Format) error {
	body, err := s.client.ExportVerdicts(s.ctx, query, format)
	if err != nil {
		return err
	}
	defer body.Close()
	out := bufio.NewWriter(s.out)
	if format == api.FormatCSV {
		err = copyCSV(out, body)
	} else {
		err = copyNDJSON(out, body)
	}
	if err != nil {
		_, _ = fmt.Fprintln(out, cutOff) // Flush reports a failure
		err = fmt.Errorf("the export is not complete: %w", err)
	}
	return errors.Join(err, out.Flush())
}

// A lastByte is a writer that remembers the last byte written to it.
type lastByte byte

func (b *lastByte) Write(data []byte) (int, error) {
	if len(data) > 0 {
		*b = lastByte(data[len(data)-1])
	}
	return len(data), nil
}

func copyCSV(out io.Writer, body io.Reader) error {
	var last lastByte
	records := csv.NewReader(io.TeeReader(body, &last))
	writer := csv.NewWriter(out)
	defer writer.Flush()
	for line := 0; ; line++ {
		record, err := records.Read()
		switch {
		case errors.Is(err, io.EOF) && last == '\n':
			return nil
		case errors.Is(err, io.EOF): // a record that is cut in its last cell still parses
			return io.ErrUnexpectedEOF
		case err != nil:
			return err
		}
		for i, cell := range record {
			record[i] = textfile.Safe(cell)
			// Excel needs the mark that starts the file, which Safe would escape.
			if rest, marked := strings.CutPrefix(cell, investigate.ByteOrderMark); marked && line == 0 && i == 0 {
				record[i] = investigate.ByteOrderMark + textfile.Safe(rest)
			}
		}
		if err := writer.Write(record); err != nil {
			return err
		}
	}
}

func copyNDJSON(out io.Writer, body io.Reader) error {
	for values := jsontext.NewDecoder(body); ; {
		value, err := values.ReadValue()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := (printer{out: out}).jsonLine(value); err != nil {
			return err
		}
	}
}
