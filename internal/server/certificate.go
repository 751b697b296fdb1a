package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/textfile"
)

// A certificate is the server's TLS certificate. It is reloaded from its files, so that a
// renewal needs no restart.
type certificate struct {
	config    *Config
	current   atomic.Pointer[tls.Certificate]
	lastError string // the failure that was last logged, so that it is logged only once
}

// loadCertificate reads the configured certificate. It returns nil if TLS is not
// configured.
func loadCertificate(config *Config) (*certificate, error) {
	if (config.TLSCertFile == "") != (config.TLSKeyFile == "") {
		return nil, errors.New("--tls-cert and --tls-key go together: give both or neither")
	}
	if config.TLSCertFile == "" {
		return nil, nil
	}
	c := &certificate{config: config}
	pair, err := c.read()
	c.current.Store(pair)
	return c, err
}

func (c *certificate) read() (*tls.Certificate, error) {
	chain, err := textfile.ReadSetting("--tls-cert", c.config.TLSCertFile)
	if err != nil {
		return nil, err
	}
	key, err := textfile.ReadSetting("--tls-key", c.config.TLSKeyFile)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key must be a PEM certificate and its unencrypted key: %w", err)
	}
	return &pair, nil
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return c.current.Load(), nil
}

// renew reloads the files. While they are missing or only half replaced, it keeps the
// current certificate.
func (c *certificate) renew(context.Context) {
	pair, err := c.read()
	if err != nil {
		if err.Error() != c.lastError {
			c.config.Log.Warn("keeping the TLS certificate in use", "error", err)
		}
		c.lastError = err.Error()
		return
	}
	c.lastError = ""
	if old := c.current.Swap(pair); !bytes.Equal(old.Leaf.Raw, pair.Leaf.Raw) {
		c.publish()
		c.config.Log.Info("renewed the TLS certificate", "expires", pair.Leaf.NotAfter)
	}
}

// publish writes the certificate to the data directory. Local commands trust that copy, so
// they can connect whoever issued it and whatever name it has.
func (c *certificate) publish() {
	leaf := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.current.Load().Leaf.Raw})
	if err := c.config.DataDir.Write(datadir.Certificate, string(bytes.TrimSpace(leaf))); err != nil {
		c.config.Log.Warn("local commands will need VERIFIERD_URL", "error", err)
	}
}
