package admission

import (
	"os"
	"sync"
	"syscall"
)

var pipe = sync.OnceValue(func() (ends [2]*os.File) {
	ends[0], ends[1], _ = os.Pipe() // without one, requests only wait longer
	return ends
})

// yieldToNetwork returns once the goroutines whose connections are ready have run.
//
// While every core computes, Go looks at only 128 connections each 10 ms, and in
// a flood the database's answers would wait behind thousands. runtime.Gosched
// does not make it look, but waiting for a byte in a pipe does.
func yieldToNetwork() {
	out, err := pipe()[0].SyscallConn()
	if err != nil {
		return
	}
	one, sent := []byte{0}, false
	_ = out.Read(func(fd uintptr) (done bool) {
		if sent {
			_, _ = syscall.Read(int(fd), one)
			return true
		}
		_, err := pipe()[1].Write(one)
		sent = true
		return err != nil
	})
}
