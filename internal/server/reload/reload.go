// Package reload keeps settings that come from files up to date while a server runs.
// verifierd and the signing sidecar both use it.
package reload

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/verifierd/verifierd/internal/textfile"
)

// A Value is the last good result of reading a setting's files.
type Value[T any] struct {
	what      string
	read      func() (*T, error)
	same      func(a, b *T) bool
	log       *slog.Logger
	current   atomic.Pointer[T]
	lastError string // the failure that was last logged, so that it is logged only once
}

// New reads a value for the first time, and returns read's error if that fails. The log
// calls the value what. The function same tells whether a later reading is unchanged.
func New[T any](what string, read func() (*T, error), same func(a, b *T) bool, log *slog.Logger) (*Value[T], error) {
	first, err := read()
	if err != nil {
		return nil, err
	}
	v := &Value[T]{what: what, read: read, same: same, log: log}
	v.current.Store(first)
	return v, nil
}

// Current returns the value in use, which must not be changed. Any goroutine may call it.
func (v *Value[T]) Current() *T { return v.current.Load() }

// Reload reads the files again, and reports whether the value changed. While they are
// missing, invalid or only half replaced, it keeps the current value and returns the
// cause, which it has logged. Only one goroutine may call it at a time.
func (v *Value[T]) Reload() (changed bool, err error) {
	next, err := v.read()
	if err != nil {
		if err.Error() != v.lastError {
			v.log.Warn("keeping the "+v.what+" in use", "error", err)
		}
		v.lastError = err.Error()
		return false, err
	}
	v.lastError = ""
	return !v.same(v.current.Swap(next), next), nil
}

// A Certificate is a TLS certificate that can be renewed without a restart.
type Certificate struct {
	// OnRenewal, if set, is called once a new certificate is in use, and before that is logged.
	OnRenewal func()

	value *Value[tls.Certificate]
}

// A File is a path, and the setting that gave it. Errors name only the setting, because a
// key may have been given in place of its path.
type File struct{ Setting, Path string }

// LoadCertificate reads a PEM certificate chain and its private key.
func LoadCertificate(certFile, keyFile File, log *slog.Logger) (*Certificate, error) {
	read := func() (*tls.Certificate, error) { return readKeyPair(certFile, keyFile) }
	same := func(a, b *tls.Certificate) bool { return a.Leaf.Equal(b.Leaf) }
	value, err := New("TLS certificate", read, same, log)
	if err != nil {
		return nil, err
	}
	return &Certificate{value: value}, nil
}

func readKeyPair(certFile, keyFile File) (*tls.Certificate, error) {
	chain, err := textfile.ReadSetting(certFile.Setting, certFile.Path)
	if err != nil {
		return nil, err
	}
	key, err := textfile.ReadSetting(keyFile.Setting, keyFile.Path)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(textfile.CleanPEM(chain), textfile.CleanPEM(key))
	if err != nil {
		return nil, fmt.Errorf("%s and %s must be a PEM certificate and its unencrypted key: %w", certFile.Setting, keyFile.Setting, err)
	}
	return &pair, nil
}

// Current returns the certificate in use.
func (c *Certificate) Current() *tls.Certificate { return c.value.Current() }

// Get is a GetCertificate function for a [tls.Config].
func (c *Certificate) Get(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.Current(), nil }

// Reload is like [Value.Reload], and logs a renewal.
func (c *Certificate) Reload() error {
	changed, err := c.value.Reload()
	if !changed {
		return err
	}
	if c.OnRenewal != nil {
		c.OnRenewal()
	}
	c.value.log.Info("renewed the TLS certificate", "expires", c.Current().Leaf.NotAfter)
	return nil
}
