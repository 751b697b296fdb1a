package jwkset

import (
	"bytes"
	"crypto/x509"
	"errors"

	"github.com/verifierd/verifierd/internal/textfile"
)

// ParseCA checks the certificates that are to be trusted for fetching a set, and returns them as clean PEM.
func ParseCA(text []byte) (string, error) {
	clean := textfile.CleanPEM(text)
	if bytes.Contains(clean, []byte("PRIVATE KEY")) || !x509.NewCertPool().AppendCertsFromPEM(clean) {
		return "", errors.New("must hold PEM certificates, and no private key")
	}
	return string(clean), nil
}
