package investigate

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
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
		"deployer", "system_id", "key_id", "receipt_id", "output_hash", "output_salt", "request_id", "trace_id", "tenant_id", "actor_id", "tool", "reference",
	})
	VerdictFilters = slices.Concat([]string{"accepted", "reason", "consumer"}, DepositFilters)
)

func badFilter(format string, args ...any) error {
	return errkind.Invalid.Errorf(format, args...)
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
	filters, err := ApplySalt(filters)
	if err != nil {
		return q, err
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
	if q.From, err = readBound(filters, "since"); err != nil {
		return q, err
	}
	if q.Before, err = readBound(filters, "until"); err == nil && endsBefore(&q, q.From) {
		err = badFilter("until must not be earlier than since")
	}
	return q, err
}

// ApplySalt returns equivalent filters that hold no secret. With output_salt,
// output_hash is the plain SHA-256 of the bytes, and the two become the hash that
// a salted receipt signs. Its errors quote neither.
func ApplySalt(filters url.Values) (url.Values, error) {
	if !filters.Has("output_salt") {
		return filters, nil
	}
	var salt receipt.Salt
	if len(filters["output_salt"]) != 1 || salt.UnmarshalText([]byte(filters.Get("output_salt"))) != nil {
		return nil, badFilter("output_salt must be 64 hex digits")
	}
	var digest receipt.Hash
	if len(filters["output_hash"]) != 1 || digest.UnmarshalText([]byte(filters.Get("output_hash"))) != nil {
		return nil, badFilter("output_salt needs output_hash, as the 64 hex digits of the SHA-256 of the bytes")
	}
	applied := maps.Clone(filters)
	applied.Del("output_salt")
	applied.Set("output_hash", salt.Hash(digest).String())
	return applied, nil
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
