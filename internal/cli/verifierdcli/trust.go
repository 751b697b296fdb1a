package verifierdcli

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/verifierd/verifierd/internal/datadir"
)

// trustLocalServer returns a TLS configuration that trusts only the certificate that the
// server saved in its data directory. It verifies a name taken from that certificate,
// because certificates seldom include the loopback address.
func trustLocalServer(dir datadir.Dir) (*tls.Config, error) {
	text, err := dir.Read(datadir.Certificate)
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil, fmt.Errorf("%s holds no PEM certificate", dir.Path(datadir.Certificate))
	}
	leaf, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(leaf)
	switch {
	case len(leaf.DNSNames) > 0:
		config.ServerName = strings.Replace(leaf.DNSNames[0], "*", "any", 1)
	case len(leaf.IPAddresses) > 0:
		config.ServerName = leaf.IPAddresses[0].String()
	default:
		return nil, errors.New("the server's certificate has no subject alternative name, so no client can verify it")
	}
	return config, nil
}
