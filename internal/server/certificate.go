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

// A certificate follows its files, so that a renewal needs no restart.
type certificate struct {
	config  *Config
	current atomic.Pointer[tls.Certificate]
	trouble string // what was last logged
}

// loadCertificate returns nil if the server is not to use TLS.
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

// renew keeps the certificate in use while the files are missing or half replaced.
func (c *certificate) renew(context.Context) {
	pair, err := c.read()
	if err != nil {
		if err.Error() != c.trouble {
			c.config.Log.Warn("keeping the TLS certificate in use", "error", err)
		}
		c.trouble = err.Error()
		return
	}
	c.trouble = ""
	if old := c.current.Swap(pair); !bytes.Equal(old.Leaf.Raw, pair.Leaf.Raw) {
		c.publish()
		c.config.Log.Info("renewed the TLS certificate", "expires", pair.Leaf.NotAfter)
	}
}

// publish lets local commands know this server, whoever issued its certificate and for whatever name.
func (c *certificate) publish() {
	leaf := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.current.Load().Leaf.Raw})
	if err := c.config.DataDir.Write(datadir.Certificate, string(bytes.TrimSpace(leaf))); err != nil {
		c.config.Log.Warn("local commands will need VERIFIERD_URL", "error", err)
	}
}
