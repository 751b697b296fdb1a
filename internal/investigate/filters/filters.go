// Package filters is the one list of search filters. The service validates queries against it,
// and the console, the commands and the MCP tools offer what it lists.
package filters

import (
	"errors"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger/search"
)

// Filter is one query parameter.
type Filter struct {
	Name string
	// Field is the index field that the value is looked up in. It is zero for a filter that is not a lookup.
	Field search.Field
	// About is the help text. The placeholder for the value is in back quotes.
	About string
}

// The names of the filters that need handling of their own.
const (
	Since      = "since"
	Until      = "until"
	Accepted   = "accepted"
	OutputHash = "output_hash"
	OutputSalt = "output_salt"
	// Text matches a value of any field.
	Text           = "q"
	FailedDeployer = "failed_deployer"
)

// The filters that each query takes.
var (
	Times = []Filter{
		{Name: Since, About: "from this `TIME` on: 2h or 3d ago, 2027-01-02 or 2027-01-02T09:00 in UTC, or RFC 3339"},
		{Name: Until, About: "before this `TIME`; a date means the start of that day"},
	}
	Deposits = slices.Concat(Times, []Filter{
		{Name: Text, About: "with this `TEXT` as its id, or as any whole name, id, digest or public key in it"},
		{Name: "deployer", Field: search.Deployer, About: "with a receipt of the deployer with this `NAME`"},
		{Name: "system_id", Field: search.SystemID, About: "with a receipt of the agent with this `NAME`"},
		{Name: "key_id", Field: search.KeyID, About: "with a receipt signed, or co-signed as a third party, by the key with this `ID`"},
		{Name: "receipt_id", Field: search.ReceiptID, About: "with the receipt that has this `ID`"},
		{Name: OutputHash, Field: search.OutputHash, About: "with a receipt for the bytes that have this `SHA256`"},
		{Name: OutputSalt, About: "with output_hash, the `SALT` of a salted input or tool result"},
		{Name: "request_id", Field: search.RequestID, About: "with a receipt for the request with this `NAME`"},
		{Name: "trace_id", Field: search.TraceID, About: "with a receipt in the trace with this `NAME`"},
		{Name: "tenant_id", Field: search.TenantID, About: "with a receipt for the tenant with this `NAME`"},
		{Name: "actor_id", Field: search.ActorID, About: "with a receipt for the actor with this `NAME`"},
		{Name: "tool", Field: search.Tool, About: "with a call of the tool with this `NAME`"},
		{Name: "reference", Field: search.Reference, About: "with a step that used the document that has this `SHA256`"},
	})
	Verdicts = slices.Concat([]Filter{
		{Name: Accepted, About: "only accepts if `true`, only rejections if false"},
		{Name: "reason", Field: search.Reason, About: "rejected for this `REASON`"},
		{Name: FailedDeployer, Field: search.FailedDeployer, About: "rejected at a receipt that names the deployer with this `NAME`"},
		{Name: "failed_policy", Field: search.FailedPolicy, About: "that failed the policy with this `NAME`, in either mode"},
		{Name: "consumer", Field: search.Consumer, About: "given to the consumer with this `NAME`"},
	}, Deposits)
)

// Names returns the names of the filters, in order.
func Names(list []Filter) []string {
	names := make([]string, len(list))
	for i, filter := range list {
		names[i] = filter.Name
	}
	return names
}

// Named returns the filter with this name, if there is one.
func Named(name string) (Filter, bool) {
	i := slices.IndexFunc(Verdicts, func(filter Filter) bool { return filter.Name == name })
	if i < 0 {
		return Filter{}, false
	}
	return Verdicts[i], true
}

// Set adds a value, as the user typed it, to a query. It converts a time to RFC 3339, and
// refuses an empty or repeated value. The service validates everything else.
func (f Filter) Set(query url.Values, typed string, now time.Time) error {
	switch {
	case strings.TrimSpace(typed) == "":
		return errors.New("must not be empty")
	case query.Has(f.Name):
		return errors.New("can be given only once")
	case slices.Contains(Times, f):
		t, err := ParseTime(typed, now)
		if err != nil {
			return err
		}
		typed = t.UTC().Format(time.RFC3339Nano)
	}
	query.Set(f.Name, typed)
	return nil
}

// Resolve returns a copy of a query in which each time, as the user typed it, is in RFC 3339.
func Resolve(typed url.Values, now time.Time) (url.Values, error) {
	query := maps.Clone(typed)
	for _, filter := range Times {
		if len(typed[filter.Name]) != 1 {
			continue
		}
		query.Del(filter.Name)
		if err := filter.Set(query, typed.Get(filter.Name), now); err != nil {
			return nil, errkind.Invalid.Errorf("%s %v", filter.Name, err)
		}
	}
	return query, nil
}
