// Package carriage defines how evidence travels in A2A 1.0 and MCP, and which bytes of
// their messages a receipt signs. docs/carriage.md is the specification.
//
// Each Parse function takes JSON as it arrived, and returns its content in normal form
// together with the evidence that was attached, if any. Sign or verify the content's
// Bytes, and forward only what its Wire method returns. Never forward the JSON that
// arrived: it may hold members that the signature does not cover.
//
// The package checks no signature and does no I/O. Callers bound the size of its input.
package carriage
