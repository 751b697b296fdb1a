package investigate

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/search"
	"github.com/verifierd/verifierd/receipt"
)

// termFilters are in the order in which they are looked up: the likely rarest first.
var termFilters = []struct {
	name  string
	field search.Field
	read  func(text string) (value string, err error)
}{
	{"receipt_id", search.ReceiptID, readHash},
	{"output_hash", search.OutputHash, readHash},
	{"request_id", search.RequestID, readName},
	{"trace_id", search.TraceID, readName},
	{"reference", search.Reference, readHash},
	{"actor_id", search.ActorID, readName},
	{"reason", search.Reason, readReason},
	{"tenant_id", search.TenantID, readName},
	{"tool", search.Tool, readName},
	{"system_id", search.SystemID, readName},
	{"key_id", search.KeyID, readKeyID},
	{"deployer", search.Deployer, readName},
	{"consumer", search.Consumer, readName},
}

// The names of the filters that each query takes.
var (
	ImpactFilters  = []string{"since", "until"}
	DepositFilters = slices.Concat(ImpactFilters, []string{
		"deployer", "system_id", "key_id", "receipt_id", "output_hash", "request_id", "trace_id", "tenant_id", "actor_id", "tool", "reference",
	})
	VerdictFilters = slices.Concat([]string{"accepted", "reason", "consumer"}, DepositFilters)
)

func badFilter(format string, args ...any) error {
	return api.Problemf(http.StatusBadRequest, format, args...)
}

// readFilters refuses whatever it does not understand, which would otherwise pass for no filter or no match.
func readFilters(filters url.Values, allowed []string, kinds search.Kind) (search.Query, error) {
	q := search.Query{Kinds: kinds}
	for _, name := range slices.Sorted(maps.Keys(filters)) {
		if !slices.Contains(allowed, name) {
			return q, badFilter("unknown filter %.64q: choose from %q", name, allowed)
		}
		if len(filters[name]) != 1 || filters.Get(name) == "" {
			return q, badFilter("the filter %s needs exactly one value", name)
		}
	}
	for _, filter := range termFilters {
		if filters.Has(filter.name) {
			value, err := filter.read(filters.Get(filter.name))
			if err != nil {
				return q, badFilter("%s %v", filter.name, err)
			}
			q.Terms = append(q.Terms, filter.field.Term(value))
		}
	}
	switch filters.Get("accepted") {
	case "":
	case "true":
		q.Kinds = search.Accepted
	case "false":
		q.Kinds = search.Rejected
	default:
		return q, badFilter("accepted must be true or false")
	}
	var err error
	if q.From, err = readBound(filters, "since"); err != nil {
		return q, err
	}
	if q.Before, err = readBound(filters, "until"); err == nil && endsBefore(&q, q.From) {
		err = badFilter("until must not be earlier than since")
	}
	return q, err
}

func endsBefore(q *search.Query, id uuid.UUID) bool {
	return q.Before != uuid.Nil && slices.Compare(q.Before[:], id[:]) < 0
}

func readBound(filters url.Values, name string) (uuid.UUID, error) {
	if !filters.Has(name) {
		return uuid.Nil, nil
	}
	t, err := receipt.ParseTime(filters.Get(name))
	if err == nil {
		return ledger.FirstID(t), nil
	}
	if _, withPlus := receipt.ParseTime(strings.Replace(filters.Get(name), " ", "+", 1)); withPlus == nil {
		return uuid.Nil, badFilter("%s has a space where its offset's + should be: in a URL, write + as %%2B", name)
	}
	return uuid.Nil, badFilter("%s %v", name, err)
}

func readName(text string) (string, error) { return text, receipt.CheckName(text) }

func readHash(text string) (string, error) {
	var hash receipt.Hash
	err := hash.UnmarshalText([]byte(text))
	return string(hash[:]), err
}

func readKeyID(text string) (string, error) {
	var id receipt.KeyID
	err := id.UnmarshalText([]byte(text))
	return string(id[:]), err
}

func readReason(text string) (string, error) {
	if !slices.Contains(api.Reasons(), api.Reason(text)) {
		return "", fmt.Errorf("must be one of %q", api.Reasons())
	}
	return text, nil
}
