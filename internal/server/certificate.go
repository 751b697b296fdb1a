package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"

	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/server/reload"
)

// A certificate is the server's TLS certificate. It is reloaded from its files, so that a
// renewal needs no restart.
type certificate struct {
	config *Config
	files  *reload.Certificate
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
	chain := reload.File{Setting: "--tls-cert", Path: config.TLSCertFile}
	key := reload.File{Setting: "--tls-key", Path: config.TLSKeyFile}
	files, err := reload.LoadCertificate(chain, key, config.Log)
	if err != nil {
		return nil, err
	}
	c := &certificate{config: config, files: files}
	files.OnRenewal = c.publish
	return c, nil
}

func (c *certificate) get(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	return c.files.Get(hello)
}

// renew reloads the files, and publishes a new certificate.
func (c *certificate) renew(context.Context) {
	_ = c.files.Reload() // Reload logs a failure.
}

// publish writes the certificate to the data directory. Local commands trust that copy, so
// they can connect whoever issued it and whatever name it has.
func (c *certificate) publish() {
	leaf := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.files.Current().Leaf.Raw})
	if err := c.config.DataDir.Write(datadir.Certificate, string(bytes.TrimSpace(leaf))); err != nil {
		c.config.Log.Warn("local commands will need VERIFIERD_URL", "error", err)
	}
}
