package service

import (
	"runtime"
	"testing"
	"weak"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/ledger"
)

func TestACachedAcceptDoesNotKeepItsExpectationAlive(t *testing.T) {
	accept := &ledger.Decoded{Inputs: ledger.Inputs{Expect: &api.Expect{AllowedDeployers: make([]string, 1<<16)}}}
	id, expectation := accept.ID, weak.Make(accept.Inputs.Expect)
	var cache chainCache
	cache.put(newEarlierChain(accept))
	runtime.GC()
	if expectation.Value() != nil {
		t.Error("the cache holds a megabyte that it does not count")
	}
	if cache.get(id) == nil {
		t.Error("the accept was not cached")
	}
}
