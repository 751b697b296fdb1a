package filters

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/verifierd/verifierd/receipt"
)

var (
	relative = regexp.MustCompile(`^(in )?(?:(\d{1,4})w)?(?:(\d{1,5})d)?(\d.*[hms])?( ago)?$`)
	forms    = []string{time.DateOnly, "2006-01-02T15:04", "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00"}
)

// ParseTime reads a time as a person types it. A length of time, such as 2h, means that long ago,
// unless it follows "in". A time without an offset is in UTC, which is how the commands and the
// console print times.
func ParseTime(text string, now time.Time) (time.Time, error) { return parseTime(text, now, -1) }

// ParseDeadline is like ParseTime, for a time that usually lies ahead. A length of time means that
// long from now, unless "ago" follows it.
func ParseDeadline(text string, now time.Time) (time.Time, error) { return parseTime(text, now, 1) }

func parseTime(text string, now time.Time, direction int) (time.Time, error) {
	text = strings.Join(strings.Fields(text), " ")
	if t, ok := parseRelative(text, now, direction); ok {
		return t, nil
	}
	stamp := strings.Replace(strings.TrimSuffix(text, " UTC"), " ", "T", 1)
	for _, form := range forms {
		if t, err := time.ParseInLocation(form, stamp, time.UTC); err == nil {
			return t, nil
		}
	}
	if t, err := receipt.ParseTime(stamp); err == nil {
		return t, nil
	}
	return time.Time{}, fmt.Errorf("%.64q is not a time: write a length such as 90m, 2h or 3d, a date such as 2027-01-02, or RFC 3339", text)
}

func parseRelative(text string, now time.Time, direction int) (time.Time, bool) {
	match := relative.FindStringSubmatch(text)
	if match == nil {
		return time.Time{}, false
	}
	ahead, weeksText, daysText, restText, ago := match[1] != "", match[2], match[3], match[4], match[5] != ""
	rest, err := time.ParseDuration("0s" + restText)
	if err != nil || weeksText+daysText+restText == "" || ahead && ago {
		return time.Time{}, false
	}
	if ahead {
		direction = 1
	} else if ago {
		direction = -1
	}
	weeks, _ := strconv.Atoi(weeksText) // absent is 0
	days, _ := strconv.Atoi(daysText)
	return now.UTC().AddDate(0, 0, direction*(7*weeks+days)).Add(time.Duration(direction) * rest), true
}
