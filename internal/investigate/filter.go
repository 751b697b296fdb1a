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
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/receipt"
)

// termFields says how to parse a value of each index field. The fields are in lookup order:
// the one that is likely to match the fewest documents comes first.
var termFields = []struct {
	field search.Field
	read  func(text string) (value string, err error)
}{
	{search.ReceiptID, readHash},
	{search.OutputHash, readHash},
	{search.RequestID, readName},
	{search.TraceID, readName},
	{search.Reference, readHash},
	{search.ActorID, readName},
	{search.FailedPolicy, readPolicyName},
	{search.FailedDeployer, readName},
	{search.Reason, readReason},
	{search.TenantID, readName},
	{search.Tool, readName},
	{search.SystemID, readName},
	{search.KeyID, readKeyID},
	{search.Deployer, readName},
	{search.Consumer, readName},
}

// The names of the filters that each query takes.
var (
	ImpactFilters  = filters.Names(filters.Times)
	DepositFilters = filters.Names(filters.Deposits)
	VerdictFilters = filters.Names(filters.Verdicts)
)

func badFilter(format string, args ...any) error {
	return errkind.Invalid.Errorf(format, args...)
}

// readFilters turns query parameters into an index query. It refuses any parameter that it
// does not understand, because a typing mistake would otherwise look like no filter or no
// match.
func readFilters(values url.Values, allowed []string, kinds search.Kind) (search.Query, error) {
	q := search.Query{Kinds: kinds}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(allowed, name) {
			return q, badFilter("unknown filter %.64q: choose from %q", name, allowed)
		}
		if len(values[name]) != 1 || values.Get(name) == "" {
			return q, badFilter("the filter %s needs exactly one value", name)
		}
	}
	values, err := ApplySalt(values)
	if err != nil {
		return q, err
	}
	q.Terms, err = readTerms(values)
	if err != nil {
		return q, err
	}
	if values.Has(filters.Text) {
		if text := strings.TrimSpace(values.Get(filters.Text)); text == "" || len(text) > maxTextBytes {
			return q, badFilter("q must have from 1 to %d bytes, apart from white space around it", maxTextBytes)
		}
		q.AnyOf = termsOfText(values.Get(filters.Text))
	}
	switch values.Get(filters.Accepted) {
	case "":
	case "true":
		q.Kinds = search.Accepted
	case "false":
		q.Kinds = search.Rejected
	default:
		return q, badFilter("accepted must be true or false")
	}
	q.From, err = readBound(values, filters.Since)
	if err != nil {
		return q, err
	}
	q.Before, err = readBound(values, filters.Until)
	if err != nil {
		return q, err
	}
	if endsBefore(&q, q.From) {
		return q, badFilter("until must not be earlier than since")
	}
	return q, nil
}

// readTerms returns the index term for each filter that is a lookup, in lookup order.
func readTerms(values url.Values) ([]search.Term, error) {
	var terms []search.Term
	for _, lookup := range termFields {
		for _, filter := range filters.Verdicts {
			if filter.Field != lookup.field || !values.Has(filter.Name) {
				continue
			}
			value, err := lookup.read(values.Get(filter.Name))
			if err != nil {
				return nil, badFilter("%s %v", filter.Name, err)
			}
			terms = append(terms, filter.Field.Term(value))
		}
	}
	return terms, nil
}

// ApplySalt returns equivalent filters that contain no secret. With output_salt, output_hash
// is the plain SHA-256 of the bytes, and the two are replaced by the hash that a salted
// receipt signs. Errors are errkind.Invalid, and quote neither value.
func ApplySalt(values url.Values) (url.Values, error) {
	if !values.Has(filters.OutputSalt) {
		return values, nil
	}
	var salt receipt.Salt
	if len(values[filters.OutputSalt]) != 1 || salt.UnmarshalText([]byte(values.Get(filters.OutputSalt))) != nil {
		return nil, badFilter("output_salt must be 64 hex digits")
	}
	digest, err := parseDigest(values.Get(filters.OutputHash))
	if len(values[filters.OutputHash]) != 1 || err != nil {
		return nil, badFilter("output_salt needs output_hash, as the 64 hex digits of the SHA-256 of the bytes")
	}
	applied := maps.Clone(values)
	applied.Del(filters.OutputSalt)
	applied.Set(filters.OutputHash, salt.Hash(digest).String())
	return applied, nil
}

func endsBefore(q *search.Query, id uuid.UUID) bool {
	return q.Before != uuid.Nil && slices.Compare(q.Before[:], id[:]) < 0
}

func readBound(values url.Values, name string) (uuid.UUID, error) {
	if !values.Has(name) {
		return uuid.Nil, nil
	}
	t, err := receipt.ParseTime(values.Get(name))
	if err == nil {
		return ledger.FirstID(t), nil
	}
	if _, withPlus := receipt.ParseTime(strings.Replace(values.Get(name), " ", "+", 1)); withPlus == nil {
		return uuid.Nil, badFilter("%s has a space where its offset's + should be: in a URL, write + as %%2B", name)
	}
	return uuid.Nil, badFilter("%s %v", name, err)
}

func readName(text string) (string, error) { return text, receipt.CheckName(text) }

func readPolicyName(text string) (string, error) { return text, api.CheckPolicyName(text) }

func readHash(text string) (string, error) {
	hash, err := parseDigest(text)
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
