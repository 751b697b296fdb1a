package attestcli

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/registry/keyset"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/receipt"
)

// defaultEndorsementLife lets a verifier that was down catch up, and still bounds how long an
// endorsement that a verifier never saw can be used against it.
const defaultEndorsementLife = 30 * 24 * time.Hour

func newKeys() *cobra.Command {
	cmd := &cobra.Command{
		Use: "keys", Short: "Publish your public keys for verifiers to follow", Args: setting.NoArgs,
		RunE: func(*cobra.Command, []string) error { return errors.New("keys needs a command: publish") },
	}
	cmd.AddCommand(newPublish())
	return cmd
}

// A publication holds the flags of `keys publish`.
type publication struct {
	signingKeys
	out, endorser     string
	overlap, validFor time.Duration
	retires           bool
	revocations       []string
	dropped           []receipt.KeyID
}

func newPublish() *cobra.Command {
	var p publication
	cmd := &cobra.Command{
		Use:   "publish --key KEY --out FILE",
		Short: "Write or update the JWK set that you host",
		Long: `Add a key or a revocation statement to the JWK set in FILE, keeping what it holds already.
Host that file at the HTTPS URL that your partners' admins have given their verifiers.

A verifier pins a new key by itself if one of your active keys endorses it. Any other key
waits for its admin's approval. Leaving a key out of the set does not revoke or retire it.`,
		Example: `  attest keys publish --key acme.key --out jwks.json
  attest keys publish --key new.key --endorsed-by acme.key --deployer acme --overlap 24h --out jwks.json
  attest keys publish --revocation acme.revocation --out jwks.json`,
		Args: setting.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			p.retires = cmd.Flag("overlap").Changed
			return p.run(cmd)
		},
	}
	// --key is not read from ATTEST_KEY, which names the old key during a rotation.
	p.rename = flagOnly
	p.addBackendFlags(cmd, "to add")
	flags := cmd.Flags()
	flags.StringVar(&p.out, "out", "", "the key set's `FILE`, which is created or updated (default: print a new set)")
	flags.StringVar(&p.endorser, "endorsed-by", "", "an active `KEY` that endorses the one that is added")
	flags.StringVar(&p.deployer, "deployer", "", "`NAME` that the endorsing key is pinned for")
	flags.DurationVar(&p.overlap, "overlap", 0, "retire the endorsing key this long after a verifier pins the new one (default: keep it)")
	flags.DurationVar(&p.validFor, "valid-for", defaultEndorsementLife, "how long verifiers may act on the endorsement")
	flags.StringArrayVar(&p.revocations, "revocation", nil, "`FILE` with a statement from \"attest revoke --out\"; repeatable")
	flags.Func("drop", "remove the key with this `ID`, and its revocation statement; repeatable", func(text string) error {
		p.dropped = append(p.dropped, receipt.KeyID{})
		return p.dropped[len(p.dropped)-1].UnmarshalText([]byte(text))
	})
	setting.Attest.Bind(cmd, "deployer")
	cmd.MarkFlagsOneRequired("key", "revocation", "drop")
	return cmd
}

func (p *publication) run(cmd *cobra.Command) error {
	if err := p.checkFlags(cmd); err != nil {
		return err
	}
	set, err := p.readSet()
	if err != nil {
		return err
	}
	if err := errors.Join(p.drop(set), p.addRevocations(set)); err != nil {
		return err
	}
	if err := p.addKey(set); err != nil {
		return err
	}
	text, err := set.Marshal()
	if err != nil {
		return err
	}
	if p.out == "" || p.out == "-" {
		_, err = cmd.OutOrStdout().Write(text)
		return err
	}
	if err := replaceFile(p.out, text); err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	return describeSet(cmd, set)
}

func (p *publication) checkFlags(cmd *cobra.Command) error {
	switch {
	case p.endorser == "" && (p.retires || cmd.Flag("valid-for").Changed):
		return errors.New("--overlap and --valid-for need --endorsed-by")
	case p.endorser != "" && (p.key == "" || p.deployer == ""):
		return errors.New("--endorsed-by needs --key and --deployer")
	case p.overlap < 0 || p.overlap%time.Second != 0 || p.overlap/time.Second > math.MaxUint32:
		return errors.New("--overlap must be a whole number of seconds, from 0s to 136 years")
	case p.validFor < time.Second:
		return errors.New("--valid-for must be at least 1s")
	}
	return checkOneStandardInput(p.keyFiles(), p.revocations, []string{p.endorser})
}

// readSet returns what --out holds. It refuses a file that it could not write back whole.
func (p *publication) readSet() (*keyset.Set, error) {
	if p.out == "" || p.out == "-" {
		return new(keyset.Set), nil
	}
	if info, err := os.Stat(p.out); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return new(keyset.Set), nil
	}
	return textfile.ParseSetting("--out", p.out, func(text []byte) (*keyset.Set, error) {
		set, err := keyset.Parse(text)
		if err != nil {
			return nil, err
		}
		return set, errors.Join(set.Faults...)
	})
}

func (p *publication) drop(set *keyset.Set) error {
	for _, id := range p.dropped {
		before := len(set.Keys) + len(set.Revocations)
		set.Keys = slices.DeleteFunc(set.Keys, func(key keyset.Key) bool { return keyset.IDOf(key.Public) == id })
		set.Revocations = slices.DeleteFunc(set.Revocations, func(s api.RevocationStatement) bool { return keyset.IDOf(s.Key) == id })
		if len(set.Keys)+len(set.Revocations) == before {
			return fmt.Errorf("--drop: the key set has no key %s", id)
		}
	}
	return nil
}

func (p *publication) addRevocations(set *keyset.Set) error {
	for _, path := range p.revocations {
		statement, err := textfile.ParseSetting("--revocation", path, keyset.ParseRevocation)
		if err != nil {
			return err
		}
		set.AddRevocation(statement)
	}
	return nil
}

func (p *publication) addKey(set *keyset.Set) error {
	if p.key == "" {
		return nil
	}
	key, err := p.open("key", p.key)
	if err != nil {
		return err
	}
	added := keyset.Key{Public: keyset.PublicKeyOf(key)}
	if set.RevocationOf(added.Public) != nil {
		return errors.New("the key set revokes --key: make a new key")
	}
	if p.endorser != "" {
		endorser, err := p.open("endorsed-by", p.endorser)
		if err != nil {
			return err
		}
		if set.RevocationOf(keyset.PublicKeyOf(endorser)) != nil {
			return errors.New("the key set revokes --endorsed-by, so no verifier would accept its endorsement: " +
				"use another active key, or publish without one and ask for approval")
		}
		endorsement := api.Endorsement{Deployer: p.deployer, ExpiresAt: time.Now().Add(p.validFor)}
		if p.retires {
			endorsement.OverlapSeconds = new(uint32(p.overlap / time.Second))
		}
		added.Endorsement, err = keyset.Endorse(endorsement, key, endorser)
		if err != nil {
			return err
		}
		set.AddKey(keyset.Key{Public: added.Endorsement.Endorser})
	}
	set.AddKey(added)
	return nil
}

// replaceFile writes a file that anyone may read, so that a web server never sees half of it.
func replaceFile(path string, text []byte) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }() // fails harmlessly after the rename
	_, err = file.Write(text)
	if err := errors.Join(err, file.Chmod(0o644), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// describeSet prints the ids, which a partner's admin will ask for.
func describeSet(cmd *cobra.Command, set *keyset.Set) error {
	var text []byte
	for _, key := range set.Keys {
		text = fmt.Appendf(text, "key %s", keyset.IDOf(key.Public))
		if key.Endorsement != nil {
			text = fmt.Appendf(text, ", endorsed by %s", keyset.IDOf(key.Endorsement.Endorser))
		}
		text = append(text, '\n')
	}
	for _, statement := range set.Revocations {
		text = fmt.Appendf(text, "revocation of %s\n", keyset.IDOf(statement.Key))
	}
	_, err := cmd.OutOrStdout().Write(text)
	return err
}
