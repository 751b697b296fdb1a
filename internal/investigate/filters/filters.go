// Package filters describes the search filters, as commands and MCP tools offer them.
package filters

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/verifierd/verifierd/receipt"
)

// Filter is one query parameter. About has its value's placeholder in back quotes.
type Filter struct{ Name, About string }

// The filters that each query takes.
var (
	Times = []Filter{
		{"since", "from this `TIME` on: 2h or 3d ago, 2027-01-02 or 2027-01-02T09:00 in UTC, or RFC 3339"},
		{"until", "before this `TIME`; a date means the start of that day"},
	}
	Deposits = slices.Concat(Times, []Filter{
		{"deployer", "with a receipt of the deployer with this `NAME`"},
		{"system_id", "with a receipt of the agent with this `NAME`"},
		{"key_id", "with a receipt signed or witnessed by the key with this `ID`"},
		{"receipt_id", "with the receipt that has this `ID`"},
		{"output_hash", "with a receipt for the bytes that have this `SHA256`"},
		{"output_salt", "with output_hash, the `SALT` of a salted input or tool result"},
		{"request_id", "with a receipt for the request with this `NAME`"},
		{"trace_id", "with a receipt in the trace with this `NAME`"},
		{"tenant_id", "with a receipt for the tenant with this `NAME`"},
		{"actor_id", "with a receipt for the actor with this `NAME`"},
		{"tool", "with a call of the tool with this `NAME`"},
		{"reference", "with a step that used the document that has this `SHA256`"},
	})
	Verdicts = slices.Concat([]Filter{
		{"accepted", "only accepts if `true`, only rejections if false"},
		{"reason", "rejected for this `REASON`"},
		{"consumer", "given to the consumer with this `NAME`"},
	}, Deposits)
)

// Set puts a value, as it was typed, in a query. The service checks all but times.
func (f Filter) Set(query url.Values, typed string, now time.Time) error {
	switch {
	case typed == "":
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

var (
	ago   = regexp.MustCompile(`^(?:(\d{1,4})w)?(?:(\d{1,5})d)?(\d.*[hms])?$`)
	forms = []string{time.DateOnly, "2006-01-02T15:04", "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00"}
)

// ParseTime reads an age or a time. One without an offset is in UTC, as the commands print them.
func ParseTime(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if match := ago.FindStringSubmatch(text); match != nil && text != "" {
		weeks, _ := strconv.Atoi(match[1]) // absent is 0
		days, _ := strconv.Atoi(match[2])
		if rest, err := time.ParseDuration("0s" + match[3]); err == nil {
			return now.UTC().AddDate(0, 0, -7*weeks-days).Add(-rest), nil
		}
	}
	stamp := strings.Replace(text, " ", "T", 1)
	for _, form := range forms {
		if t, err := time.ParseInLocation(form, stamp, time.UTC); err == nil {
			return t, nil
		}
	}
	if t, err := receipt.ParseTime(stamp); err == nil {
		return t, nil
	}
	return time.Time{}, fmt.Errorf("%.64q is not a time: write an age such as 90m, 2h or 3d, a date such as 2027-01-02, or RFC 3339", text)
}
