package investigate

import (
	"net/url"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/ledger/search"
)

// A filter that is offered but never read would silently match everything.
func TestEveryOfferedFilterIsRead(t *testing.T) {
	for _, filter := range filters.Verdicts {
		invalid := url.Values{filter.Name: {strings.Repeat("z", 10_000)}}
		if _, err := readFilters(invalid, filters.Names(filters.Verdicts), search.Verdicts); err == nil {
			t.Errorf("an invalid value of %s was ignored", filter.Name)
		}
	}
}
