package verify

import (
	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// manyReceipts is the length of chain from which remembering lookups costs less than repeating them.
const manyReceipts = 16

// rememberingLookups returns a view of the registry for one call into this package. A long chain
// names few keys and deployers, many times each, and a server's registry takes a lock for a lookup.
func rememberingLookups(registry Registry, bundle *receipt.Bundle) Registry {
	if len(bundle.Chain) < manyReceipts {
		return registry
	}
	return &lookups{registry, map[receipt.KeyID]*api.Key{}, map[string]api.Deployer{}}
}

type lookups struct {
	Registry
	keys      map[receipt.KeyID]*api.Key
	deployers map[string]api.Deployer
}

func (l *lookups) Key(id receipt.KeyID) *api.Key {
	key, ok := l.keys[id]
	if !ok {
		key = l.Registry.Key(id)
		l.keys[id] = key
	}
	return key
}

func (l *lookups) Deployer(name string) api.Deployer {
	settings, ok := l.deployers[name]
	if !ok {
		settings = l.Registry.Deployer(name)
		l.deployers[name] = settings
	}
	return settings
}
