package sidecar

import (
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/receipt"
)

var errOneOutput = errors.New("give exactly one of output, output_base64, output_json and output_sha256")

// outputForms are the members in which a request can give an output or a task.
type outputForms struct {
	Output       *string        `json:"output"`
	OutputBase64 *string        `json:"output_base64"`
	OutputJSON   jsontext.Value `json:"output_json"`
	OutputSHA256 *receipt.Hash  `json:"output_sha256"`
}

func (f *outputForms) isAbsent() bool {
	return f.Output == nil && f.OutputBase64 == nil && f.OutputJSON == nil && f.OutputSHA256 == nil
}

// hash returns the plain SHA-256 of the output, which must be given in exactly one form.
func (f *outputForms) hash() (*receipt.Hash, error) {
	var given []receipt.Hash
	if f.Output != nil {
		given = append(given, receipt.Sum([]byte(*f.Output)))
	}
	if f.OutputBase64 != nil {
		output, err := base64.StdEncoding.DecodeString(*f.OutputBase64)
		if err != nil {
			return nil, fmt.Errorf("output_base64: %w", err)
		}
		given = append(given, receipt.Sum(output))
	}
	if f.OutputJSON != nil {
		if f.OutputJSON.Kind() == 'n' {
			return nil, errors.New(`output_json is null, which could mean no output: leave it out, or send "output": "null"`)
		}
		output, err := receipt.CanonicalJSON(f.OutputJSON)
		if err != nil {
			return nil, fmt.Errorf("output_json: %w", err)
		}
		given = append(given, receipt.Sum(output))
	}
	if f.OutputSHA256 != nil {
		given = append(given, *f.OutputSHA256)
	}
	if len(given) != 1 {
		return nil, errOneOutput
	}
	return &given[0], nil
}
