// Package attest signs receipts. A receipt is a signed statement that an AI agent
// produced certain bytes, and it names the receipt that delegated the work.
//
// # Signing an output
//
// A deployer is the organization that runs an agent. Create one [Signer] for it,
// and have each verifier that should trust it pin [Signer.PublicKey]. Then sign a
// [Statement] for each output, and send the resulting [Chain] with the output:
//
//	signer, err := attest.LoadSigner("acme", "acme.key")
//	...
//	chain, err := signer.Sign(ctx, attest.Statement{System: "planner", Output: plan})
//	...
//	bundle, err := chain.MarshalJSON()
//
// To continue a chain that another process sent, read it with [ParseChain] and
// give it as the statement's Parent. This package does not decide whether to trust
// a chain: ask a verifier, through the client package.
//
// # Delegating to another deployer
//
// A child under another deployer's receipt needs that deployer's consent. The parent
// gives it in advance with [Signer.Delegate], and sends the [Delegation] with the
// task. The child turns it into its own input with [Signer.Seal] or
// [Signer.BeginDelegatedTurn], and the parent joins the result as an [Answer].
//
// A parent can instead co-sign a child's finished receipt, as a [CoSigner]. Within
// one process the parent's Signer is a CoSigner. Between processes the parent issues
// one of its [Grants], and the child redeems it through a [Partner].
//
// # Recording an agent's steps
//
// A [Turn] records an input, the tool calls that follow, their results and the
// final output. A [Stream] signs an output piece by piece as it is written.
//
// Prompts, tool arguments and tool results are signed as salted hashes, so that
// someone who holds a bundle cannot guess them. No bundle contains the salts. To
// prove that content later, keep [Chain.OutputSalts] and the Salt of each [Call].
package attest
