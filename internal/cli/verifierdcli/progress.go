package verifierdcli

import (
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/term"
)

const redrawEvery = 100 * time.Millisecond

// A progressLine shows progress on one line of a terminal. If a file is read through it,
// the line includes the percentage read.
type progressLine struct {
	source   io.Reader
	terminal io.Writer // nil if there is none
	read     atomic.Int64
	size     int64
	drawnAt  time.Time
	visible  bool
}

func newProgressLine(source io.Reader, status io.Writer) *progressLine {
	p := &progressLine{source: source}
	if file, ok := status.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.terminal = status
	}
	if file, ok := source.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			p.size = info.Size()
		}
	}
	return p
}

func (p *progressLine) Read(into []byte) (int, error) {
	n, err := p.source.Read(into)
	p.read.Add(int64(n))
	return n, err
}

func (p *progressLine) show(done, failed int) { p.showf("%d done, %d failed", done, failed) }

func (p *progressLine) showf(format string, args ...any) {
	if p.terminal == nil || time.Since(p.drawnAt) < redrawEvery {
		return
	}
	fmt.Fprintf(p.terminal, "\r\x1b[K"+format, args...)
	if p.size > 0 {
		fmt.Fprintf(p.terminal, ", %d%% read", 100*p.read.Load()/p.size)
	}
	p.drawnAt = time.Now()
	p.visible = true
}

func (p *progressLine) clear() {
	if p.visible {
		fmt.Fprint(p.terminal, "\r\x1b[K")
		p.visible = false
	}
}
