package datadir

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
)

// Announce writes the URL at which a server listens, for commands on the same machine. The
// announcement lasts until withdraw is called or the process dies. The file counts only while it
// is locked, because a killed server leaves it behind, and a command must not send the admin token
// to whoever has the port next.
func (d Dir) Announce(url string) (withdraw func(), err error) {
	var held *os.File
	err = d.write(URL, url, func(temporary string) (err error) {
		held, err = os.Open(temporary)
		if err != nil {
			return err
		}
		return syscall.Flock(int(held.Fd()), syscall.LOCK_EX)
	})
	if err != nil {
		_ = held.Close()
		return func() {}, err
	}
	return func() {
		if current, _ := d.Read(URL); current == url { // else another replica has announced since
			_ = os.Remove(d.Path(URL))
		}
		_ = held.Close()
	}, nil
}

// Announced returns the address of the running server, or fs.ErrNotExist.
func (d Dir) Announced() (string, error) {
	file, err := os.Open(d.Path(URL))
	if err != nil {
		return "", err
	}
	defer file.Close()
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
		return "", errors.Join(fs.ErrNotExist, err)
	}
	url, err := io.ReadAll(file)
	return strings.TrimSpace(string(url)), err
}
