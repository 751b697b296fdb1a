package verify

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Output is the content that the consumer holds for one position of the main chain.
// A request must list its outputs in order of position.
//
// Store only what [Request.RecordedOutputs] returns, because the plain digest of
// salted content would let a reader guess that content.
type Output struct {
	Position int `json:"position"`
	// Salted means that SHA256 has been salted already, as in a stored verdict.
	Salted bool         `json:"salted,omitzero"`
	SHA256 receipt.Hash `json:"sha256"`
	// Withheld marks, in a stored verdict, an output that did not match and whose
	// digest may be a secret. SHA256 is then zero.
	Withheld bool `json:"withheld,omitzero"`

	// Salt is the salt that came with the output, if any.
	Salt *receipt.Salt `json:"-"`
	// Content is the output's bytes, or nil if only the digest is known. It is used only
	// to explain a mismatch.
	Content []byte `json:"-"`
}

// OutputOf returns the Output for this content. Nil content is an empty output.
func OutputOf(position int, content []byte) Output {
	if content == nil {
		content = []byte{}
	}
	return Output{Position: position, SHA256: receipt.Sum(content), Content: content}
}

func (o *Output) matches(r *receipt.Receipt) bool {
	switch {
	case o.Withheld:
		return false
	case o.Salted:
		return r.OutputSalted && o.SHA256 == r.OutputHash
	}
	return r.SignsOutput(o.SHA256, o.Salt)
}

// mayHaveSaltedContent reports whether any output came with a salt, or was given
// for a salted receipt. If so, an output that does not match may be salted content
// that was sent for the wrong receipt, and its digest must be treated as a secret.
func (r *Request) mayHaveSaltedContent() bool {
	chain := r.Bundle.Chain
	return slices.ContainsFunc(r.Outputs, func(o Output) bool {
		return o.Salt != nil || o.Position < len(chain) && chain[o.Position].OutputSalted
	})
}

// RecordedOutputs returns the outputs in the form that a verdict stores. Judging
// them gives the same result as judging the request's own outputs, but they do not
// help anyone to guess salted content. Even a digest under a wrong salt is withheld,
// because that salt may itself be guessable.
func (r *Request) RecordedOutputs() []Output {
	withholdMismatches := r.mayHaveSaltedContent()
	recorded := make([]Output, len(r.Outputs))
	for i, output := range r.Outputs {
		signed := r.Bundle.Chain[output.Position]
		switch {
		case output.matches(signed):
			recorded[i] = Output{Position: output.Position, SHA256: signed.OutputHash, Salted: signed.OutputSalted}
		case withholdMismatches:
			recorded[i] = Output{Position: output.Position, Withheld: true}
		default:
			recorded[i] = Output{Position: output.Position, SHA256: output.SHA256}
		}
	}
	return recorded
}

// checkOutput requires each output that the consumer gave to be the one that its
// receipt signs. For Act and Offline, the leaf's output must be given.
func (c *chain) checkOutput(position int) *fault {
	if !c.isMain {
		return nil
	}
	i, found := slices.BinarySearchFunc(c.Outputs, position, func(o Output, position int) int { return cmp.Compare(o.Position, position) })
	if !found {
		if c.Purpose <= Offline && position == len(c.receipts)-1 {
			return faultf(api.OutputMismatch, "no output was given for the leaf")
		}
		return nil
	}
	if position == len(c.receipts)-1 {
		c.outputChecked = true
	}
	output, r := &c.Outputs[i], c.receipts[position]
	if output.matches(r) {
		return nil
	}
	return faultf(api.OutputMismatch, "%s", c.explainMismatch(output, r))
}

// explainMismatch returns the detail for an output that does not match. Details are
// stored, so it never includes a salt, or the digest of content that may be salted.
func (c *chain) explainMismatch(output *Output, r *receipt.Receipt) string {
	if r.OutputSalted && output.Salt == nil {
		return "the receipt's output_hash is salted, but no salt was given: send the output_salt that the signer returned beside the bundle"
	}
	isSigned := func(content []byte) bool { return r.SignsOutput(receipt.Sum(content), output.Salt) }
	if accident := explainAccident(output.Content, isSigned); accident != "" {
		return accident
	}
	switch {
	case r.OutputSalted:
		return "the output and its salt do not give the salted hash that the receipt signs: one of the two is wrong"
	case output.Salt != nil:
		return "the output is not the one that the receipt signs; a salt was given, but this receipt is not salted"
	case c.mayHaveSaltedContent():
		return "the output is not the one that the receipt signs: check that the outputs are in the order of the chain"
	}
	return fmt.Sprintf("the output's SHA-256 is %s, but the receipt signs %s", output.SHA256, r.OutputHash)
}
