package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/datadir"
)

// A company is a deployer with a key and a verifier of its own.
type company struct {
	name string
	// files holds its key, its consumers' tokens and its proxy's configuration.
	files datadir.Dir
	// data, url and admin are its verifier's.
	data  datadir.Dir
	url   string
	admin *client.Client
}

// newCompany starts a verifier, generates a key, and creates a token for each consumer.
func (w *world) newCompany(ctx context.Context, name, verifier string, consumers ...string) (*company, error) {
	c := &company{name: name, files: datadir.Dir(filepath.Join(w.dir, name)), url: w.url(verifier)}
	c.data = datadir.Dir(c.files.Path("data"))
	if err := w.launch(ctx, w.command("verifierd", "serve", "--data-dir", string(c.data), "--listen", w.addresses[verifier])); err != nil {
		return nil, err
	}
	if output, err := w.command("attest", "keygen", "--out", c.files.Path(name+".key")).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("generate %s's key: %w: %s", name, err, output)
	}
	secret, err := c.data.Read(datadir.AdminToken)
	if err != nil {
		return nil, err
	}
	c.admin, err = client.New(c.url, secret)
	if err != nil {
		return nil, err
	}
	for _, consumer := range consumers {
		token, err := c.admin.CreateToken(ctx, api.CreateToken{Name: consumer, Role: api.RoleConsumer})
		if err != nil {
			return nil, fmt.Errorf("create the token %s: %w", consumer, err)
		}
		if err := c.files.WriteSecret(consumer+".token", token.Secret); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// pin has the company's verifier trust the deployers' keys.
func (c *company) pin(ctx context.Context, deployers ...*company) error {
	for _, deployer := range deployers {
		pem, err := os.ReadFile(deployer.files.Path(deployer.name + ".key.pub"))
		if err != nil {
			return err
		}
		key, err := json.Marshal(string(pem))
		if err != nil {
			return err
		}
		if _, err := c.admin.PinKey(ctx, api.PinKey{Deployer: deployer.name, PublicKey: key}); err != nil {
			return fmt.Errorf("pin %s at %s: %w", deployer.name, c.name, err)
		}
	}
	return nil
}

// setSuspended has the company's verifier stop or resume trusting a deployer.
func (c *company) setSuspended(ctx context.Context, deployer *company, suspended bool) error {
	if _, err := c.admin.PatchDeployer(ctx, deployer.name, api.PatchDeployer{Suspended: &suspended, Reason: "an exercise"}); err != nil {
		return fmt.Errorf("change the settings of %s at %s: %w", deployer.name, c.name, err)
	}
	return nil
}
