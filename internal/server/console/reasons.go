package console

import "github.com/verifierd/verifierd/api"

// checkNames holds the name that pages show for each check.
var checkNames = map[api.Check]string{
	api.CheckForm: "Form", api.CheckKey: "Key", api.CheckRevocation: "Revocation", api.CheckSignature: "Signature",
	api.CheckValidity: "Validity", api.CheckOutput: "Output", api.CheckAncestry: "Ancestry", api.CheckCoSigners: "Co-signers",
	api.CheckLifecycle: "Lifecycle", api.CheckLineage: "Lineage", api.CheckExpectation: "Expectation",
	api.CheckNonce: "Nonce", checkPolicies: "Policies", api.CheckReplay: "Replay",
}

// An explanation describes a reason for rejection: a headline, what it means, and what to
// do next.
type explanation struct{ Headline, Meaning, Next string }

func explain(reason api.Reason) explanation { return explanations[reason] }

var explanations = map[api.Reason]explanation{
	api.MalformedReceipt: {"A receipt is not well formed",
		"A member is missing, unknown or of the wrong type, so nothing in the receipt was trusted.",
		"Send the detail to the producer. If their signer is sound, look for a relay that rewrites JSON."},
	api.KeyUnknown: {"The key is not pinned for this deployer",
		"The receipt names a key that no admin has pinned for the deployer that it claims to come from.",
		"Ask the deployer, over a channel you trust, whether they have a new key, and pin it only if so. Otherwise treat this as impersonation."},
	api.KeyNotValid: {"The key was not in use at that time",
		"The receipt is dated before the key's window opened, or after the key was retired.",
		"Usually a signer missed a rotation: have the deployer move it to the current key. If none of theirs still holds this one, revoke it."},
	api.KeyOutOfScope: {"The key may not sign for this agent or tenant",
		"The key is pinned for one system or tenant, and the receipt speaks for another.",
		"Ask the deployer whether a signer was given the wrong key. If not, the key may be stolen: check its impact."},
	api.KeyRevoked: {"The key has been revoked or suspended",
		"An admin or the key's holder declared it compromised, or it descends from a key that had leaked. Nothing under it verifies, whatever date it claims.",
		"The deployer must sign again under a new key, unless an admin approves a suspended one. Check the key's impact for what was accepted before the revocation."},
	api.DeployerSuspended: {"The deployer is suspended",
		"An admin has stopped all of this deployer's keys for now.",
		"Read why under Changes. Once the suspension is lifted, the same bundle can be presented again."},
	api.SignatureInvalid: {"The signature does not match",
		"The receipt was changed after it was signed, or was never signed by the key that it names.",
		"Compare it with the producer's own copy, and look at whatever carried it. This alone is no reason to revoke the key."},
	api.NotYetValid: {"The receipt is dated in the future",
		"Its time is further ahead of the verifier's clock than the leeway allows.",
		"Check the clocks of the signer and of this service, then present it again."},
	api.Expired: {"The receipt has expired",
		"It was presented after the end of the life that its signer gave it.",
		"Look for a backed-up queue or a late retry, and have the producer sign afresh. To check an old bundle, inspect it at an earlier time."},
	api.LifetimeExceeded: {"The receipt asks to live too long",
		"Its life is longer than this service remembers receipts for, so a replay could go unnoticed.",
		"Have the producer sign with a shorter lifetime."},
	api.OutputMismatch: {"The output is not what was signed",
		"The bytes that the consumer holds differ from those that the agent released.",
		"Do not act on them. If the detail blames a newline or an encoding, fix what carries the output. Otherwise treat it as tampering on the way."},
	api.DepthMismatch: {"A receipt is in the wrong position",
		"It was signed for another position, so receipts were dropped, added or reordered.",
		"Get the whole chain from the producer, root first, and look for a relay that trims it."},
	api.ParentMismatch: {"A receipt names another parent",
		"The receipt before it in the chain is not the run that it says delegated to it.",
		"Ask whether the producer mixed up two runs. If not, somebody spliced two chains."},
	api.CommitmentMismatch: {"The ancestors are not the ones that were signed for",
		"The receipt commits to its parent or ancestors by hash, and those presented have other hashes.",
		"Search for the parent that it commits to, and compare that with the one presented. One may have been swapped."},
	api.RootNotAllowed: {"This deployer may not start a chain",
		"Its deployer settings let it work only when somebody delegates to it, yet its receipt is the root.",
		"Find out why it acted alone. If it is meant to, an admin can let it start chains."},
	api.CosignatureRequired: {"The parent never approved this delegation",
		"The edge needs the parent's co-signature, and has none. The child attached itself to the chain.",
		"Ask the parent's deployer whether they delegated. If so, the two must co-sign. If not, the child's key may be stolen: check its impact, and revoke it."},
	api.CosignatureInvalid: {"The approval of this delegation does not hold",
		"A co-signature is there, but was not made for this parent and child by a key that may give it.",
		"Ask the co-signers whether they approved this very receipt. If not, the child's key signed a forged approval: check its impact, and revoke it."},
	api.LifecycleInvalid: {"The agent's history does not add up",
		"A reload, branch, composite or fine-tune does not fit the receipts before it, or the receipt is older than its parent.",
		"Send the detail to the producer. If it is about time, check both signers' clocks."},
	api.LineageInvalid: {"The record of the agent's work has a gap",
		"A step is missing, repeated or out of order, or the receipt depends on one that is not in the bundle.",
		"Read the timeline for the step that breaks the turn, and have the producer send every branch that it depends on."},
	api.TermsViolated: {"The work broke the terms that it was delegated under",
		"An earlier receipt limited the deployers, tools or hops below it. This receipt, or work that it joined, goes beyond that.",
		"Read the detail for the term and who set it. Have the work done again within the terms, or delegated again under wider ones."},
	api.AudienceMismatch: {"The output was meant for another consumer",
		"Its signer listed who may act on it, and this consumer is not among them.",
		"Check how it was routed here. If it came to the right place, the producer must list this consumer by its token's name."},
	api.ExpectationFailed: {"The chain is not what the consumer asked for",
		"The signatures hold, but the agent, route, joined deployers, tools, tenant, age or kind of step is not what was expected.",
		"Compare the expectation with the chain. A prompt, a tool's result or one piece of a stream passed off as the answer also ends here."},
	api.PolicyDenied: {"A policy does not let this consumer accept the chain",
		"The signatures hold, but the chain fails a policy that an admin has set for this consumer.",
		"Read the detail for the policy and its rule. If the chain should pass, an admin must change the policy."},
	api.NonceDuplicate: {"Two receipts in the chain share a nonce",
		"Each receipt must carry a random value of its own.",
		"Have the producer check its source of randomness, and whether it copies a parent's fields."},
	api.NonceConflict: {"Another receipt already used this nonce",
		"The same key signed two different receipts with one nonce.",
		"Ask the deployer whether a signer was cloned from a snapshot. If not, somebody else may hold the key: check its impact."},
	api.NonceReplayed: {"This output was already accepted once",
		"The consumer has had an accept for this very receipt, and acting again would do the work twice.",
		"Open the first verdict. If this was a retry, have the consumer send an idempotency key. Otherwise find who sent it again."},
	api.PredatesRestore: {"The receipt is older than a restore of the database",
		"It may have been accepted in the part of the record that was lost.",
		"Check in the consumer's own records whether it acted. If it did not, have the producer sign afresh."},
	api.SegmentOutOfOrder: {"A piece of a stream is out of order",
		"It does not follow the last piece that this consumer accepted, or the stream had already ended.",
		"Present the missing pieces first. If they cannot be found, treat the stream as cut short."},
	api.FanoutExceeded: {"The parent has delegated too many times",
		"The parent set a limit on its children, and this one would pass it.",
		"Look at the parent's descendants. If all are wanted, the producer must set a higher limit; if not, find who made the others."},
}

// A checkState says whether one check passed, failed, was not run or was not reached. Policies
// that failed without rejecting the chain were "only monitored".
type checkState struct {
	Name, State string
	// Number is the check's number in the protocol. The policies have none.
	Number api.Check
}

// checkPolicies stands for the consumer's policies. The protocol lists their reason with the
// expectation's, but they are applied after the nonce check, so pages give them their own row.
const checkPolicies api.Check = -1

// checkOrder lists the checks in the order in which they run.
var checkOrder = []api.Check{
	api.CheckForm, api.CheckKey, api.CheckRevocation, api.CheckSignature, api.CheckValidity, api.CheckOutput, api.CheckAncestry,
	api.CheckCoSigners, api.CheckLifecycle, api.CheckLineage, api.CheckExpectation, api.CheckNonce, checkPolicies, api.CheckReplay,
}

// checksOf returns the state of every check for a report. skipped holds the checks that did not
// apply.
func checksOf(report *api.Report, skipped map[api.Check]bool) (checks []checkState) {
	failed := report.Reason.Check()
	if report.Reason == api.PolicyDenied {
		failed = checkPolicies
	}
	stopped := false
	for _, check := range checkOrder {
		state := "passed"
		switch {
		case check == failed:
			state = "failed"
			stopped = true
		case skipped[check]:
			state = "not run"
		case stopped:
			state = "not reached"
		case check == checkPolicies && len(report.PolicyFailures) > 0:
			state = "only monitored"
		}
		checks = append(checks, checkState{checkNames[check], state, max(check, 0)})
	}
	return checks
}
