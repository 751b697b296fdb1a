package ledger

import (
	"bytes"
	"math"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/internal/strictjson/jsonnumber"
)

// withNumbersAsRulesV1Read returns JSON text in which each number that is too long for today's
// rules is replaced by the value that verify.RulesV1 read it as, even where that value was wrong.
// A receipt's id is computed from the values, so the result has the ids that the verdict recorded.
func withNumbersAsRulesV1Read(text []byte) []byte {
	var result []byte
	copied := 0
	decoder := jsontext.NewDecoder(bytes.NewReader(text), jsontext.AllowDuplicateNames(true))
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return append(result, text[copied:]...)
		}
		if token.Kind() != '0' || jsonnumber.Check(token.String()) == nil {
			continue
		}
		number := token.String()
		end := int(decoder.InputOffset())
		result = append(result, text[copied:end-len(number)]...)
		copied = end
		// The only possible error is an overflow, for which the value is infinite.
		value, _ := strconv.ParseFloat(number, 64)
		switch {
		case math.IsInf(value, 1):
			result = append(result, "1e999"...)
		case math.IsInf(value, -1):
			result = append(result, "-1e999"...)
		default:
			result = strconv.AppendFloat(result, value, 'e', -1, 64)
		}
	}
}
