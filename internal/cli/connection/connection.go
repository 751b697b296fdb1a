// Package connection connects a command to a verifierd service at a URL. Both programs
// use it, so they read VERIFIERD_URL, VERIFIERD_TOKEN and VERIFIERD_CA_FILE alike.
package connection

import (
	"crypto/tls"
	"crypto/x509"
	"errors"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/textfile"
)

// URL returns the service's URL, from --url if cmd has that flag or else from
// VERIFIERD_URL. It returns "" if neither is given, and fails if one is given but empty.
func URL(cmd *cobra.Command) (string, error) {
	return setting.Verifierd.Lookup(cmd, "url")
}

// A Credential is a token, or a file that holds one. The zero value is no credential.
type Credential struct {
	Token string
	// File is read again while the command runs, so the token in it may rotate.
	File string
}

// IsZero reports whether there is no credential.
func (c Credential) IsZero() bool { return c == Credential{} }

// Client returns a client that calls the service at url with the credential.
func (c Credential) Client(url string, options ...client.Option) (*client.Client, error) {
	if c.File != "" {
		return client.NewWithTokenFile(url, c.File, options...)
	}
	return client.New(url, c.Token, options...)
}

// Token returns the credential in VERIFIERD_TOKEN or VERIFIERD_TOKEN_FILE. It fails if both are
// set, or if one is set but empty. There is no flag for the token, because other users can read
// a command line.
func Token() (credential Credential, err error) {
	credential.Token, err = setting.Credential("VERIFIERD_TOKEN")
	if err != nil {
		return Credential{}, err
	}
	credential.File, err = setting.NonBlank("VERIFIERD_TOKEN_FILE")
	if credential.Token != "" && credential.File != "" {
		return Credential{}, errors.New("set only one of VERIFIERD_TOKEN and VERIFIERD_TOKEN_FILE")
	}
	return credential, err
}

// Open returns a client of the service at url. If --ca-file or VERIFIERD_CA_FILE is
// given, the client trusts the certificates in that file instead of the system's.
func Open(cmd *cobra.Command, url string, token Credential, options ...client.Option) (*client.Client, error) {
	const caFlag = "ca-file"
	path, err := setting.Verifierd.Lookup(cmd, caFlag)
	if err != nil {
		return nil, err
	}
	if path == "" {
		return token.Client(url, options...)
	}
	name := setting.Verifierd.Variable(caFlag)
	if cmd.Flag(caFlag) != nil {
		name = setting.Verifierd.Name(caFlag)
	}
	roots, err := ReadCertificates(name, path)
	if err != nil {
		return nil, err
	}
	return token.Client(url, append(options, client.WithTLS(&tls.Config{RootCAs: roots}))...)
}

// ReadCertificates reads a file of PEM certificates, and fails if it holds none.
// settingName is what errors call the flag or variable that gave the path.
func ReadCertificates(settingName, path string) (*x509.CertPool, error) {
	return textfile.ParseSetting(settingName, path, func(text []byte) (*x509.CertPool, error) {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(textfile.CleanPEM(text)) {
			return nil, errors.New("the file holds no PEM certificate")
		}
		return pool, nil
	})
}
