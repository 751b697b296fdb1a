package submission

import (
	"bytes"

	"github.com/verifierd/verifierd/receipt"
)

// These constants estimate the bytes of memory that a request uses from parsing until commit.
const (
	costOfRequest = 16 << 10
	// Each byte is copied into the parsed bundle, its row, and the driver's argument and
	// message.
	costOfByte = 6
	// A value, however short, takes an entry in a list or in a set of names.
	costOfValue = 96
	// A receipt, however short, takes a struct and a line in the verdict.
	costOfReceipt = 2048
	// A member of a JSON output takes an entry in the list that is sorted.
	costOfOutputMember = 192
)

// Cost returns an upper bound, in bytes, on the working memory needed to decide a JSON
// request. It counts commas instead of parsing, since a comma separates any two values and
// therefore any two receipts.
func Cost(body []byte) int64 {
	size := int64(len(body))
	values := int64(bytes.Count(body, []byte{','})) + 1
	cost := costOfRequest + costOfByte*size + costOfValue*min(values, size/8) + costOfReceipt*min(values, receipt.MaxReceipts)
	// The name output_json can also be spelt with escapes, each of which starts with \u00.
	// Searching for only its end is faster, because a j is rare and a quote is not.
	if bytes.Contains(body, []byte(`json"`)) || bytes.Contains(body, []byte(`\u00`)) {
		cost += costOfSorting(body)
	}
	return cost
}

// ParsedCost estimates the bytes of memory that receipts take once they are parsed, from the size
// of their JSON.
func ParsedCost(size int) int64 { return costOfRequest + costOfByte*int64(size) }

// costOfSorting returns the further memory needed to put a JSON output in canonical form.
// Every member has a colon.
func costOfSorting(value []byte) int64 {
	return costOfOutputMember * int64(min(bytes.Count(value, []byte{':'}), len(value)/8))
}
