// Package attest issues receipts.
//
// A [Signer] holds one deployer's keys and turns a [Statement] into a [Chain]
// that is one receipt longer than its parent. A [Turn] records an agent's
// steps, and a [Stream] attests an output piece by piece. A child under another
// deployer needs its parent's consent, which a [CoSigner] supplies: the parent's
// Signer in the same process, or a [Partner] that redeems one of its [Grants].
//
// Prompts, tool arguments and tool results are signed as salted hashes. Their
// salts are in no bundle: take them from [Chain.OutputSalts] and [Call].
package attest
