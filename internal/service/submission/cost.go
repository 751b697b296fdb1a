package submission

import (
	"bytes"

	"github.com/verifierd/verifierd/receipt"
)

// What a request takes in memory, from being parsed until it is committed.
const (
	costOfRequest = 16 << 10
	// Each byte is in the parsed bundle, its row, and the driver's argument and message.
	costOfByte = 6
	// A value, however short, takes an entry in a list or in a set of names.
	costOfValue = 96
	// A receipt, however short, takes a struct and a line in the verdict.
	costOfReceipt = 2048
)

// Cost bounds the memory that deciding a JSON request takes, without parsing
// it: there is a comma between any two values, and so between any two receipts.
func Cost(body []byte) int64 {
	size, values := int64(len(body)), int64(bytes.Count(body, []byte{','}))+1
	return costOfRequest + costOfByte*size + costOfValue*min(values, size/8) + costOfReceipt*min(values, receipt.MaxReceipts)
}
