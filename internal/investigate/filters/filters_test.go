package filters_test

import (
	"testing"
	"time"

	"github.com/verifierd/verifierd/internal/investigate/filters"
)

var now = time.Date(2027, 1, 10, 12, 0, 0, 0, time.UTC)

func TestParseTime(t *testing.T) {
	for typed, want := range map[string]string{
		"2h": "2027-01-10T10:00:00Z", "1.5h": "2027-01-10T10:30:00Z", "90m": "2027-01-10T10:30:00Z", " 3d ": "2027-01-07T12:00:00Z",
		"1w1d12h": "2027-01-02T00:00:00Z", "2027-01-02": "2027-01-02T00:00:00Z", "2027-01-02 09:30": "2027-01-02T09:30:00Z",
		"2027-01-02T09:30:05": "2027-01-02T09:30:05Z", "2027-01-02t09:30:05.25+05:30": "2027-01-02T04:00:05.25Z",
	} {
		if got, err := filters.ParseTime(typed, now); err != nil || got.UTC().Format(time.RFC3339Nano) != want {
			t.Errorf("%q: got %v, %v, want %s", typed, got, err, want)
		}
	}
	for _, typed := range []string{"", "2", "2027", "-2h", "d", "1.5d", "2M", "3months", "01/02/2027", "2027-02-30", "9999999999h"} {
		if got, err := filters.ParseTime(typed, now); err == nil {
			t.Errorf("%q passed for %v", typed, got)
		}
	}
}

func FuzzParseTime(f *testing.F) {
	f.Add("1w2d3h")
	f.Add("2027-01-02 09:30:05+01:00")
	f.Fuzz(func(t *testing.T, typed string) {
		first, err := filters.ParseTime(typed, now)
		second, _ := filters.ParseTime(typed, now.Add(time.Hour))
		if isAge := !first.Equal(second); err == nil && isAge && first.After(now) {
			t.Errorf("the age %q is in the future", typed)
		}
	})
}

func TestNamedFindsEachFilter(t *testing.T) {
	for _, want := range filters.Verdicts {
		if got, ok := filters.Named(want.Name); !ok || got != want {
			t.Errorf("%s: got %v", want.Name, got)
		}
	}
	if got, ok := filters.Named("limit"); ok {
		t.Errorf("limit is not a filter, but gave %v", got)
	}
}
