package verify

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Output is what the consumer holds for one position of the main chain.
// A request lists them in order of position.
type Output struct {
	Position int          `json:"position"`
	SHA256   receipt.Hash `json:"sha256"`
	// Content is nil if only the digest is at hand. It serves to explain a mismatch.
	Content []byte `json:"-"`
}

// OutputOf returns the output that has this content.
func OutputOf(position int, content []byte) Output {
	if content == nil {
		content = []byte{}
	}
	return Output{Position: position, SHA256: receipt.Sum(content), Content: content}
}

// checkOutput is check 6.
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
	output, signed := c.Outputs[i], c.receipts[position].OutputHash
	if output.SHA256 == signed {
		return nil
	}
	if slip := findSlip(output.Content, signed); slip != "" {
		return faultf(api.OutputMismatch, "%s", slip)
	}
	return faultf(api.OutputMismatch, "the output's SHA-256 is %s, but the receipt signs %s", output.SHA256, signed)
}

// findSlip names the everyday accident, if any, that turned the signed bytes into content.
func findSlip(content []byte, signed receipt.Hash) string {
	if content == nil {
		return ""
	}
	lf, crlf, bom := []byte("\n"), []byte("\r\n"), []byte("\uFEFF")
	unix := bytes.ReplaceAll(content, crlf, lf)
	switch signed {
	case receipt.Sum(bytes.TrimSuffix(content, lf)), receipt.Sum(bytes.TrimSuffix(content, crlf)):
		return "the output has a trailing newline that the signed bytes did not have"
	case receipt.Sum(slices.Concat(content, lf)), receipt.Sum(slices.Concat(content, crlf)):
		return "the output lacks the trailing newline that the signed bytes had"
	case receipt.Sum(unix):
		return "the output has CRLF line ends where the signed bytes had LF"
	case receipt.Sum(bytes.ReplaceAll(unix, lf, crlf)):
		return "the output has LF line ends where the signed bytes had CRLF"
	case receipt.Sum(bytes.TrimSuffix(unix, lf)):
		return "the output has CRLF line ends and a trailing newline that the signed bytes did not have"
	case receipt.Sum(bytes.TrimPrefix(content, bom)):
		return "the output starts with a byte-order mark that the signed bytes did not have"
	}
	return ""
}
