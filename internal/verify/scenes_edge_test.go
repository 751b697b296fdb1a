package verify_test

import (
	"fmt"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
)

// edgeScenes cover the ancestry and co-signer checks.
var edgeScenes = scenes{
	"each design in each version, in one chain": func(s *scene) {
		var leaf *Receipt
		for _, design := range Designs {
			leaf = s.Sign(s.acme, s.Sign(s.acme, leaf, design, V2), design)
		}
		s.accepts(leaf.Request())
	},
	"Merkle roots over 0 to 7 ancestors": func(s *scene) {
		var leaf *Receipt
		for range 8 {
			leaf = s.Sign(s.acme, leaf, merkle, V2)
		}
		s.accepts(leaf.Request())
	},
	"a chain without its root": func(s *scene) { s.rejects(RequestFor(s.across(dag).Chain()[1:]...), api.DepthMismatch, 0) },
	"a chain without its middle": func(s *scene) {
		chain := s.across(dag).Chain()
		s.rejects(RequestFor(chain[0], chain[2]), api.DepthMismatch, 1)
	},
	"a root that names a parent": func(s *scene) { s.rejects(s.root(Set("parent_id", "x")).Request(), api.ParentMismatch, 0) },
	"a child that names none":    func(s *scene) { s.rejects(s.under(s.root(), Set("parent_id", nil)).Request(), api.ParentMismatch, 1) },
	"a child under another root": func(s *scene) { s.rejects(RequestFor(s.root(), s.under(s.root(), All())), api.ParentMismatch, 1) },
	"a parent revised after the fact": func(s *scene) {
		root := s.root()
		revised := root.Resigned(Releasing("something else"))
		s.rejects(RequestFor(revised, s.Sign(s.acme, root, dag, V2)), api.CosignatureInvalid, 1)
		for _, design := range Designs {
			s.rejects(RequestFor(revised, s.Sign(s.acme, root, design)), api.CommitmentMismatch, 1)
		}
		s.rejects(RequestFor(revised, s.Sign(s.acme, root, merkle, V2)), api.CommitmentMismatch, 1)
	},
	"proof members that the design does not allow": func(s *scene) {
		root := s.root()
		s.rejects(s.root(Set("chain_proof.prev_hash", "")).Request(), api.CommitmentMismatch, 0)
		s.rejects(s.Sign(s.acme, nil, merkle, Set("chain_proof.merkle_root", nil)).Request(), api.CommitmentMismatch, 0)
		s.rejects(s.Sign(s.acme, nil, dag, Set("chain_proof.co_signers", []string{"acme"})).Request(), api.CommitmentMismatch, 0)
		s.rejects(s.Sign(s.acme, root, list, CoSignedBy(s.acme)).Request(), api.CommitmentMismatch, 1)
		s.rejects(s.Sign(s.acme, root, dag, Set("chain_proof.prev_hash", nil)).Request(), api.CommitmentMismatch, 1)
		s.rejects(s.Sign(s.acme, root, dag, Set("schema_version", "v2")).Request(), api.CommitmentMismatch, 1)
	},
	"a deployer that may not start a chain": func(s *scene) {
		s.Deployers = []api.Deployer{{Name: "bolt", RequireConsent: true}}
		s.accepts(s.across(dag).Request(), cosigned, cosigned)
		s.rejects(s.Sign(s.bolt, nil, dag).Request(), api.RootNotAllowed, 0)
	},

	"a weaker design across deployers": func(s *scene) {
		s.rejects(s.across(list).Request(), api.CosignatureRequired, 1)
		s.rejects(s.across(merkle).Request(), api.CosignatureRequired, 1)
	},
	"a waiver is the parent's to give": func(s *scene) {
		s.waive("bolt")
		s.accepts(s.Sign(s.acme, s.Sign(s.bolt, nil, list), list).Request(), api.ConsentWaived)
		s.rejects(s.Sign(s.bolt, s.root(), list).Request(), api.CosignatureRequired, 1)
	},
	"a required name left out, waiver or not": func(s *scene) {
		s.waive("bolt")
		s.rejects(s.across(dag, CoSignedBy(s.core)).Request(), api.CosignatureRequired, 2)
		s.rejects(s.across(dag, CoSignedBy(s.bolt)).Request(), api.CosignatureRequired, 2)
		s.rejects(s.Sign(s.acme, s.root(), dag, CoSignedBy()).Request(), api.CosignatureRequired, 1)
	},
	"one tenant's key under another's receipt": func(s *scene) {
		south, inSouth := s.NewKey("acme"), Set("context.tenant_id", "south")
		south.TenantID = new("south")
		north := s.root(Set("context.tenant_id", "north"))
		s.accepts(s.Sign(south, s.root(inSouth), list, inSouth).Request())
		s.accepts(s.Sign(south, north, dag, inSouth).Request(), cosigned)
		s.rejects(s.Sign(south, north, dag, inSouth, CoSignedBy(south)).Request(), api.CosignatureInvalid, 1)
		s.rejects(s.Sign(south, north, list, inSouth).Request(), api.CosignatureRequired, 1)
	},
	"a stolen child key signs for the parent too": func(s *scene) {
		s.rejects(s.across(dag, CoSignedBy(s.core, s.core), Set("chain_proof.co_signers", []string{"bolt", "core"})).Request(), api.CosignatureInvalid, 2)
	},
	"consent carried over to another output": func(s *scene) {
		leaf := s.across(dag)
		s.accepts(leaf.Request(), cosigned, cosigned)
		s.rejects(leaf.Resigned(Releasing("pay the thief")).Request(), api.CosignatureInvalid, 2)
	},
	"a co-signature by another of the deployer's keys": func(s *scene) {
		s.rejects(s.across(dag, CoSignedBy(s.NewKey("bolt"), s.core)).Request(), api.CosignatureInvalid, 2)
		s.rejects(s.across(dag, CoSignedBy(s.bolt, s.NewKey("core"))).Request(), api.CosignatureInvalid, 2)
	},
	"lists that do not pair up": func(s *scene) {
		s.rejects(s.across(dag, CoSignedBy(s.bolt, s.core, s.core)).Request(), api.CosignatureInvalid, 2)
		s.rejects(s.across(dag, Set("chain_proof.co_signers", []string{"bolt", "core", "acme"})).Request(), api.CosignatureInvalid, 2)
		s.rejects(s.across(dag, Set("chain_proof.co_signers", []string{"core", "bolt"})).Request(), api.CosignatureInvalid, 2)
	},
	"eight co-signers in any order, and not nine": func(s *scene) {
		keys := []*Key{s.core, s.bolt}
		for i := range 7 {
			keys = append(keys, s.NewKey(fmt.Sprint("witness-", i)))
		}
		s.accepts(s.across(dag, CoSignedBy(keys[:8]...)).Request(), cosigned, cosigned)
		s.rejects(s.across(dag, CoSignedBy(keys...)).Request(), api.CosignatureInvalid, 2)
	},
	"a witness needs a key that is unrevoked, unscoped and valid": func(s *scene) {
		good, revoked, scoped, retired, suspended := s.NewKey("notary"), s.NewKey("notary"), s.NewKey("notary"), s.NewKey("notary"), s.NewKey("doubted")
		revoked.Status, scoped.SystemID, retired.NotAfter = api.StatusRevoked, new("agent"), &now
		s.Deployers = []api.Deployer{{Name: "doubted", Suspended: true}}
		root := s.root()
		s.accepts(s.Sign(s.acme, root, dag, CoSignedBy(good, s.acme)).Request())
		for _, key := range []*Key{revoked, scoped, retired, suspended} {
			s.rejects(s.Sign(s.acme, root, dag, CoSignedBy(key, s.acme)).Request(), api.CosignatureInvalid, 1)
		}
	},
}
