package attestcli

import (
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/cli/connection"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/signer/sidecar"
)

// An identity holds the flags that say who signs, and which partners may be asked for
// consent.
type identity struct {
	signingKeys
	addresses, cas []string
	timeout        time.Duration
}

func (i *identity) addFlags(cmd *cobra.Command) {
	i.addKeyFlags(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&i.addresses, "partner", nil, "`DEPLOYER=URL` at which a parent co-signs; repeatable")
	flags.StringArrayVar(&i.cas, "partner-ca", nil, "`DEPLOYER=FILE` with the PEM certificates to trust for that partner, in place of the system's")
	flags.DurationVar(&i.timeout, "partner-timeout", attest.DefaultPartnerTimeout, "how long to wait for a partner")
	setting.Attest.Bind(cmd, "partner", "partner-ca", "partner-timeout")
}

func (i *identity) load() (*attest.Signer, sidecar.Partners, error) {
	signer, err := i.signer()
	if err != nil {
		return nil, nil, err
	}
	partners, err := i.partners()
	return signer, partners, err
}

// partners builds a client for each --partner. Its errors quote no deployer's name,
// because in a mistyped pair the text before the first "=" may be a URL with a password,
// or a key in base64.
func (i *identity) partners() (sidecar.Partners, error) {
	if i.timeout <= 0 || i.timeout > sidecar.MaxPartnerTimeout {
		return nil, fmt.Errorf("--partner-timeout must be positive and at most %s", sidecar.MaxPartnerTimeout)
	}
	addresses, err := byDeployer("--partner", i.addresses)
	if err != nil {
		return nil, err
	}
	cas, err := byDeployer("--partner-ca", i.cas)
	if err != nil {
		return nil, err
	}
	roots := map[string]*x509.CertPool{}
	for deployer, path := range cas {
		if addresses[deployer] == "" {
			return nil, errors.New("--partner-ca names a deployer that has no --partner")
		}
		roots[deployer], err = connection.ReadCertificates(setting.Attest.Name("partner-ca"), path)
		if err != nil {
			return nil, err
		}
	}
	partners := sidecar.Partners{}
	for deployer, address := range addresses {
		config := attest.PartnerConfig{Deployer: deployer, URL: address, RootCAs: roots[deployer], Timeout: i.timeout}
		partners[deployer], err = attest.NewPartner(config)
		if err != nil {
			return nil, err
		}
	}
	return partners, nil
}

// byDeployer parses the DEPLOYER=VALUE pairs of a repeatable flag.
func byDeployer(flag string, pairs []string) (map[string]string, error) {
	values := map[string]string{}
	for _, pair := range pairs {
		deployer, value, _ := strings.Cut(pair, "=")
		switch {
		case value == "":
			return nil, fmt.Errorf("%s must start with DEPLOYER= and have a value", flag)
		case values[deployer] != "":
			return nil, fmt.Errorf("%s names one deployer twice", flag)
		}
		values[deployer] = value
	}
	return values, nil
}
