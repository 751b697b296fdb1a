package verifierdcli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/receipt"
)

// A batch is read in pages of at most this size, so that memory does not grow with the file.
const (
	pageLines = 1000
	pageBytes = 4 << 20
)

// A batchPage is some lines of a batch, and the requests of those that are well formed.
type batchPage struct {
	lines      []batchLine
	requests   []api.Request
	lastNumber int
	end        error // io.EOF or a read error if this is the last page, and otherwise nil.
}

type batchLine struct {
	number int
	err    error
}

// runBatch passes each line of the batch to decide, and prints the results and a summary.
// If key is not empty, lines without an idempotency key get one that is derived from it.
func (o *submitter) runBatch(cmd *cobra.Command, key string, decide judge) error {
	file, err := textfile.Open(*o.batch)
	if err != nil {
		return err
	}
	defer file.Close()
	t := &tally{printer: newPrinter(cmd), counts: map[string]int{}, progress: newProgressLine(file, cmd.ErrOrStderr())}
	lines := textfile.NewLineReader(textfile.Decode(t.progress), api.MaxBodyBytes)
	parser := new(batchParser)
	// The next page is parsed while the service decides this one.
	ahead := make(chan batchPage, 1)
	readAhead := func() {
		page, err := o.readPage(lines, parser, key)
		page.end = err
		page.lastNumber = lines.Number
		ahead <- page
	}
	go readAhead()
	for err == nil {
		page := <-ahead
		err = page.end
		if err == nil {
			go readAhead()
		}
		if failure := t.judgePage(page, decide); failure != nil {
			err = failure
		} else if err == nil && cmd.Context().Err() != nil {
			err = fmt.Errorf("after line %d: %w: %w", page.lastNumber, client.ErrBatchStopped, cmd.Context().Err())
		}
	}
	t.progress.clear()
	summary := t.printer
	if t.asJSON {
		summary = printer{out: cmd.ErrOrStderr()}
	}
	if failure := t.summarise(summary); failure != nil {
		return failure
	}
	switch {
	case err != io.EOF: //nolint:errorlint // a wrapped EOF is a broken connection
		return err
	case t.total == 0:
		return fmt.Errorf("%s holds no requests", *o.batch)
	case t.counts[noAnswer] > 0:
		return fmt.Errorf("%d of %d lines could not be judged", t.counts[noAnswer], t.total)
	case t.passed < t.total:
		return errNo
	}
	return nil
}

// readPage parses the next page of the batch. A malformed line is recorded in the page and
// is not an error. The last page is returned with io.EOF.
func (o *submitter) readPage(lines *textfile.LineReader, parser *batchParser, key string) (page batchPage, _ error) {
	for size := 0; len(page.lines) < pageLines && size < pageBytes; {
		text, err := lines.Next()
		var request api.Request
		switch {
		case errors.Is(err, textfile.ErrLongLine):
			err = submission.TooLarge("a line", api.MaxBodyBytes)
		case err != nil:
			return page, err
		default:
			request, err = parser.parse(text)
			if err == nil {
				err = o.applyFlags(&request)
			}
		}
		if err == nil && key != "" {
			err = o.setLineKey(&request, key, lines.Number)
		}
		page.lines = append(page.lines, batchLine{lines.Number, err})
		size += len(text)
		if err == nil {
			page.requests = append(page.requests, request)
		}
	}
	return page, nil
}

// A batchParser reads the lines of a batch in order. A line is a request, but as in a
// stream, it may have a receipt in place of its bundle.
type batchParser struct{ previous *receipt.Bundle }

func (p *batchParser) parse(text []byte) (api.Request, error) {
	var line struct {
		api.Request
		Receipt *receipt.Receipt `json:"receipt"`
	}
	if err := strictjson.Unmarshal(text, &line); err != nil {
		return api.Request{}, err
	}
	bundle, err := client.LineBundle(line.Bundle, line.Receipt, p.previous)
	if err != nil {
		return api.Request{}, err
	}
	line.Bundle = bundle
	p.previous = bundle
	return line.Request, nil
}

const noAnswer = "error"

// A tally prints a batch's results, and counts them by reason.
type tally struct {
	printer
	progress      *progressLine
	counts        map[string]int
	total, passed int
	caveat        string
	consumer      string // as the verdicts name it; empty until there is one
}

func (t *tally) judgePage(page batchPage, decide judge) error {
	next, stop := iter.Pull2(decide(page.requests))
	defer stop()
	for _, line := range page.lines {
		var found finding
		if line.err == nil {
			found, line.err, _ = next()
		}
		if errors.Is(line.err, client.ErrBatchStopped) {
			return fmt.Errorf("line %d: %w", line.number, line.err)
		}
		if err := t.record(line, found); err != nil {
			return err
		}
		t.progress.show(t.total, t.total-t.passed)
	}
	_, _, _ = next() // Running the iterator to its end frees its connection for reuse.
	return nil
}

func (t *tally) record(line batchLine, found finding) error {
	t.total++
	t.caveat = cmp.Or(t.caveat, found.caveat)
	if found.verdict != nil {
		t.consumer = found.verdict.Consumer
	}
	if found.Valid && line.err == nil {
		t.passed++
		t.counts[found.word()]++
		if !t.asJSON {
			return t.showMonitoredFailures(line.number, found.PolicyFailures)
		}
	} else {
		t.counts[cmp.Or(string(found.Reason), noAnswer)]++
	}
	t.progress.clear()
	switch {
	case line.err == nil && t.asJSON:
		return t.jsonLine(found.value(line.number))
	case line.err == nil:
		return t.linef("line %d: %s", line.number, found.headline())
	}
	problem, ok := errors.AsType[*api.Problem](line.err)
	if !ok {
		problem = api.Problemf(http.StatusBadRequest, "%v", line.err)
	}
	if !t.asJSON {
		return t.linef("line %d: error: %s", line.number, problem.Detail)
	}
	return t.jsonLine(struct {
		Line int `json:"line"`
		*api.Problem
	}{line.number, problem})
}

func (t *tally) showMonitoredFailures(number int, failures []api.PolicyFailure) error {
	for _, failure := range failureLines(failures) {
		t.progress.clear()
		if err := t.linef("line %d: %s", number, failure); err != nil {
			return err
		}
	}
	return nil
}

func (t *tally) summarise(p printer) error {
	var rows [][]string
	for _, outcome := range slices.SortedFunc(maps.Keys(t.counts), func(a, b string) int {
		return cmp.Or(t.counts[b]-t.counts[a], cmp.Compare(a, b))
	}) {
		rows = append(rows, []string{outcome, strconv.Itoa(t.counts[outcome])})
	}
	if err := p.table(append(rows, []string{"total", strconv.Itoa(t.total)})...); err != nil {
		return err
	}
	var notes []string
	if t.counts[replayed] > 0 {
		notes = append(notes, "A replayed line is "+replayedMeaning+".")
	}
	if t.caveat != "" {
		notes = append(notes, t.caveat)
	}
	if t.consumer != "" {
		notes = append(notes, "verdicts for "+t.consumer)
	}
	return p.lines(notes...)
}
