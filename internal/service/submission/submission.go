// Package submission parses the request format that /verify, /inspect and /receipts share.
// Input that it refuses is not a request at all, so the caller gets an error and no verdict is
// recorded.
package submission

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// Submission is a well-formed request. Its receipts may still be malformed, which the
// stateless checks report in the verdict.
type Submission struct {
	Purpose verify.Purpose
	Bundle  *receipt.Bundle
	// Ancestors, if set, names the receipts that Bundle lacks. The positions of Outputs count them.
	Ancestors      *api.Ancestors
	Outputs        []verify.Output
	Expect         *api.Expect
	IdempotencyKey string
	Retain         bool
	At             *time.Time
}

// Parse reads a JSON request, and keeps no reference to body. Errors are errkind.Invalid or
// errkind.TooLarge.
func Parse(body []byte, purpose verify.Purpose) (*Submission, error) {
	if len(body) > api.MaxBodyBytes {
		return nil, TooLarge("a request", api.MaxBodyBytes)
	}
	return parse(body, purpose, nil)
}

// TooLarge returns an errkind.TooLarge error which says that what is limited to limit bytes.
func TooLarge(what string, limit int64) error {
	return errkind.TooLarge.Errorf("%s may be at most %d MiB", what, limit>>20)
}

func invalid(format string, args ...any) error {
	return errkind.Invalid.Errorf(format, args...)
}

const requestShape = `send {"bundle": {"chain": [...]}, "output": "..."}`

// parse reads a JSON request. streamed is the leaf's output if it arrived in a multipart part,
// and otherwise nil.
func parse(body []byte, purpose verify.Purpose, streamed *verify.Output) (*Submission, error) {
	var request api.Request
	switch err := strictjson.Unmarshal(body, &request); {
	case errors.Is(err, receipt.ErrTooManyReceipts):
		return nil, errkind.TooLarge.Errorf("%v", receipt.ErrTooManyReceipts)
	case errors.Is(err, strictjson.ErrUnknownMember) && request.Bundle == nil: // such as a bundle sent by itself
		return nil, invalid("%v: %s", err, requestShape)
	case err != nil:
		return nil, invalid("%v", err)
	case request.Bundle == nil:
		return nil, invalid("bundle is missing: %s", requestShape)
	}
	s := &Submission{Purpose: purpose, Bundle: request.Bundle, Expect: request.Expect, Retain: request.Retain}
	if err := s.readAncestors(request.Ancestors); err != nil {
		return nil, err
	}
	if err := s.readOutputs(&request, streamed); err != nil {
		return nil, err
	}
	if err := s.readSalts(&request); err != nil {
		return nil, err
	}
	if request.IdempotencyKey != nil {
		if err := s.SetIdempotencyKey("idempotency_key", *request.IdempotencyKey); err != nil {
			return nil, err
		}
	}
	if request.At != nil {
		if purpose != verify.Inspect {
			return nil, invalid("at is only for /inspect: nothing is recorded for another time than now")
		}
		at, err := receipt.ParseTime(*request.At)
		if err != nil {
			return nil, invalid("at %v", err)
		}
		s.At = &at
	}
	return s, nil
}

// SetIdempotencyKey validates and sets the idempotency key. It returns errkind.Invalid if the
// request already has a different one. source names the header or member that the key came
// from, for use in errors.
func (s *Submission) SetIdempotencyKey(source, key string) error {
	if err := receipt.CheckName(key); err != nil {
		return invalid("%s %v", source, err)
	}
	if s.IdempotencyKey != "" && s.IdempotencyKey != key {
		return invalid("%s differs from the request's other idempotency key", source)
	}
	s.IdempotencyKey = key
	return nil
}

func (s *Submission) readAncestors(ancestors *api.Ancestors) error {
	switch {
	case ancestors == nil:
		return nil
	case s.Purpose != verify.Act:
		return invalid("ancestors is only for /verify: send the whole bundle")
	case ancestors.VerdictID == uuid.Nil:
		return invalid("ancestors.verdict_id is missing: give the id of an earlier accept")
	case ancestors.Count < 1 || ancestors.Count >= receipt.MaxReceipts:
		return invalid("ancestors.count must be from 1 to %d", receipt.MaxReceipts-1)
	}
	s.Ancestors = ancestors
	return nil
}

// chainLength returns the number of receipts in the main chain, the named ancestors included.
func (s *Submission) chainLength() int {
	if s.Ancestors == nil {
		return len(s.Bundle.Chain)
	}
	return s.Ancestors.Count + len(s.Bundle.Chain)
}

// readOutputs sets Outputs from whichever of the request's alternative forms was used.
func (s *Submission) readOutputs(request *api.Request, streamed *verify.Output) (err error) {
	leaf := s.chainLength() - 1
	given := 0
	for _, isGiven := range [...]bool{streamed != nil, request.Output != nil, request.OutputBase64 != nil, request.OutputJSON != nil, request.OutputSHA256 != nil, request.OutputsHex != nil} {
		if isGiven {
			given++
		}
	}
	switch {
	case request.OutputJSON.Kind() == 'n':
		return invalid(`output_json is null, which could mean no output: leave it out, or send "output": "null"`)
	case given > 1 || given == 0 && s.Purpose == verify.Act:
		return invalid("give exactly one of output, output_base64, output_json, output_sha256 and outputs_hex, not %d", given)
	case streamed != nil:
		s.Outputs = []verify.Output{{Position: leaf, SHA256: streamed.SHA256, Content: streamed.Content}}
	case request.Output != nil:
		s.Outputs = []verify.Output{verify.OutputOf(leaf, []byte(*request.Output))}
	case request.OutputBase64 != nil:
		content, err := base64.StdEncoding.DecodeString(*request.OutputBase64)
		if err != nil {
			return invalid("output_base64 must be standard base64 with padding: %v", err)
		}
		s.Outputs = []verify.Output{verify.OutputOf(leaf, content)}
	case request.OutputJSON != nil:
		content, err := receipt.CanonicalJSON(request.OutputJSON)
		if err != nil {
			return invalid("output_json: %v", err)
		}
		// The canonical form can be the longer one, since it writes 1e20 in full.
		if len(content) > api.MaxBodyBytes {
			return TooLarge("the canonical form of output_json", api.MaxBodyBytes)
		}
		s.Outputs = []verify.Output{verify.OutputOf(leaf, content)}
	case request.OutputSHA256 != nil:
		s.Outputs = []verify.Output{{Position: leaf, SHA256: *request.OutputSHA256}}
	case request.OutputsHex != nil:
		s.Outputs, err = decodeHexOutputs(request.OutputsHex, leaf)
		if err != nil {
			return err
		}
	}
	if s.Retain && s.Purpose != verify.Inspect && (given == 0 || s.Outputs[0].Content == nil) {
		if streamed != nil {
			return TooLarge("an output that is retained", api.MaxBodyBytes)
		}
		return invalid("retain needs the output's bytes: give output, output_base64, output_json or outputs_hex")
	}
	return nil
}

// readSalts pairs each salt with its output. It must be called after readOutputs.
func (s *Submission) readSalts(request *api.Request) error {
	if request.OutputSalts != nil {
		if len(request.OutputSalts) != len(request.OutputsHex) || request.OutputsHex == nil {
			return invalid("output_salts goes with outputs_hex, and must have one entry for each of the chain's %d receipts", s.chainLength())
		}
		for i := range s.Outputs {
			s.Outputs[i].Salt = request.OutputSalts[s.Outputs[i].Position]
		}
	}
	if request.OutputSalt == nil {
		return nil
	}
	if len(s.Outputs) == 0 {
		return invalid("output_salt needs the output that it salts")
	}
	leaf := &s.Outputs[len(s.Outputs)-1]
	if leaf.Salt != nil && *leaf.Salt != *request.OutputSalt {
		return invalid("output_salt differs from the leaf's entry in output_salts")
	}
	leaf.Salt = request.OutputSalt
	return nil
}

func decodeHexOutputs(entries []*string, leaf int) (outputs []verify.Output, err error) {
	if len(entries) != leaf+1 {
		return nil, invalid("outputs_hex must have one entry for each of the chain's %d receipts, not %d", leaf+1, len(entries))
	}
	if entries[leaf] == nil {
		return nil, invalid("outputs_hex must give the leaf's output: only an ancestor's may be null")
	}
	for position, entry := range entries {
		if entry == nil {
			continue
		}
		content, err := hex.DecodeString(*entry)
		if err != nil {
			return nil, invalid("outputs_hex[%d] must be an even number of hex digits", position)
		}
		outputs = append(outputs, verify.OutputOf(position, content))
	}
	return outputs, nil
}
