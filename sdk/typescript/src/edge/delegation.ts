// docs/delegation.md specifies the draft, and what each side checks.
import { type Bytes, fromHex, hex, saltedHash, sha256, utf8 } from "../bytes.js";
import { canonical, quote } from "../json.js";
import { isPiece, signedBytes } from "../receipt.js";
import type { Step } from "../recorder.js";
import type { Delegation, Payload } from "../types.js";
import { isSignedBy, keyId } from "./key.js";
import { type Link, linkBundle, type LinkedBundle, pathTo } from "./links.js";
import * as members from "./members.js";
import { checkedBytes, edgeManifest, newPayload, withEdgeSignatures } from "./payload.js";
import { formatTime, LEEWAY, now, parseTime } from "./time.js";

/** All that a parent may choose about its child's input. */
type Choices = Pick<
  Payload,
  "deployer" | "system_id" | "created_at" | "expires_at" | "output_hash" | "context" | "terms"
>;

/** A delegation that has been read. Its draft was built here, and is never a stranger's text. */
export interface ReadDelegation {
  parent: LinkedBundle;
  draft: Payload;
  signature: string;
  publicKey: Bytes;
  salt: Bytes;
}

/** Returns the child's input. The same arguments always give the same bytes. */
export async function draftInput(parent: Link, choices: Choices, seed: Bytes): Promise<Payload> {
  const deployer = members.name(choices.deployer, "deployer");
  const created = parseTime(choices.created_at);
  const expires = parseTime(choices.expires_at);
  if (created >= expires) {
    throw new RangeError("created_at must be earlier than expires_at");
  }
  const blank = newPayload(parent, {
    deployer,
    system_id: members.name(choices.system_id, "system_id"),
    instance_id: "0".repeat(32),
    nonce: "0".repeat(32),
    created_at: formatTime(created),
    expires_at: formatTime(expires),
    chain_proof: {
      design: "signed_dag",
      prev_hash: parent.id,
      merkle_root: null,
      co_signers: [...new Set([parent.payload.deployer, deployer])],
      signatures: [],
    },
    output_hash: hex(fromHex(choices.output_hash, 32, "output_hash")),
    output_salted: true,
    binding_scope: "per_turn",
    event: { type: "input" },
    context: members.context(choices.context),
    terms: members.optional(choices.terms, "terms", members.terms),
  });
  const digest = await sha256(utf8("verifierd.delegation.v1"), seed, checkedBytes(blank));
  return { ...blank, nonce: digest.slice(0, 32), instance_id: digest.slice(32) };
}

/** Throws if the delegation is malformed, or its draft claims more than a delegated input may. */
export async function readDelegation(sent: Delegation): Promise<ReadDelegation> {
  members.object(sent, "the delegation", ["bundle", "draft", "signature_hex", "public_key_hex", "output_salt", "seed"]);
  members.object(sent.draft, "the delegation's draft");
  const parent = await linkBundle(sent.bundle);
  const draft = await draftInput(parent.leaf, sent.draft, fromHex(sent.seed, 32, "seed"));
  if (canonical(draft) !== canonical(sent.draft)) {
    throw new TypeError("the delegation's draft differs from the input that its bundle and seed allow");
  }
  return {
    parent,
    draft,
    signature: hex(fromHex(sent.signature_hex, 64, "signature_hex")),
    publicKey: fromHex(sent.public_key_hex, 32, "public_key_hex"),
    salt: fromHex(sent.output_salt, 32, "output_salt"),
  };
}

/** Throws unless this deployer may seal the delegation for the task that it received. */
export async function checkSealable(
  delegation: ReadDelegation,
  deployer: string,
  step: Step,
  task: Bytes,
): Promise<void> {
  const { draft, salt } = delegation;
  if (draft.deployer !== deployer) {
    throw new TypeError(`the delegation is for the deployer ${quote(draft.deployer)}, not for ${quote(deployer)}`);
  }
  if (draft.output_hash !== (await saltedHash(salt, await sha256(task)))) {
    throw new TypeError("the task is not the one that the parent delegated: pass its bytes unchanged");
  }
  if (step.system_id && step.system_id !== draft.system_id) {
    throw new TypeError(`the delegation's system_id is ${quote(draft.system_id)}, not ${quote(step.system_id)}`);
  }
  const given = members.context(step.context);
  for (const id of members.CONTEXT_IDS) {
    const mustRepeat = id === "tenant_id" || id === "actor_id";
    if (given?.[id] !== draft.context?.[id] && (mustRepeat || given?.[id] !== undefined)) {
      throw new TypeError(
        `the delegation's context.${id} is ${quote(draft.context?.[id] ?? "")}, and the request must have the same`,
      );
    }
  }
  checkTimes(delegation);
  await checkConsent(delegation);
}

function checkTimes({ draft, parent }: ReadDelegation): void {
  const expires = parseTime(draft.expires_at);
  if (parseTime(draft.created_at) > now() + LEEWAY) {
    throw new RangeError(`the delegation is dated ${draft.created_at}, more than a minute ahead of this clock`);
  }
  if (expires <= now()) {
    throw new RangeError(`the delegation expired at ${draft.expires_at}`);
  }
  if (expires > parent.expires) {
    throw new RangeError(`the delegation outlasts its parent's bundle, which expires at ${formatTime(parent.expires)}`);
  }
}

/** Throws unless one key signed both the parent and the edge. */
async function checkConsent({ parent: { leaf }, draft, publicKey, signature }: ReadDelegation): Promise<void> {
  if ((await keyId(publicKey)) !== leaf.receipt.key_id.toLowerCase()) {
    throw new TypeError("the delegation's public key is not the key that its parent names");
  }
  if (!(await isSignedBy(publicKey, signedBytes(leaf.payload), leaf.receipt.signature_hex))) {
    throw new TypeError("the delegation's parent names a key, but that key did not sign it");
  }
  if (!(await isSignedBy(publicKey, edgeManifest(draft, leaf.id), signature))) {
    throw new TypeError("the parent's co-signature is not valid for its draft");
  }
}

/** Throws unless the leaf closes the turn that this deployer's delegation opened. */
export function checkAnswer({ parent, draft }: ReadDelegation, leaf: Link, deployer: string): void {
  const wrong = (cause: string): TypeError => new TypeError(`the chain does not answer the delegation: ${cause}`);
  if (parent.leaf.payload.deployer !== deployer) {
    throw wrong(`the delegation was made by ${quote(parent.leaf.payload.deployer)}, not by ${quote(deployer)}`);
  }
  const [input, ...later] = pathTo(leaf).slice(draft.ancestry_depth);
  if (!input || canonical(withEdgeSignatures(input.payload, [])) !== canonical(draft)) {
    throw wrong("it does not hold the delegated input");
  }
  const boundary = later.find(
    ({ payload }) =>
      payload.deployer === draft.deployer &&
      payload.instance_id === draft.instance_id &&
      (payload.event?.type === "input" || payload.event?.type === "output"),
  );
  if (boundary !== leaf || leaf.payload.event?.type !== "output" || leaf.payload.system_id !== draft.system_id) {
    throw wrong("its leaf is not the output of the delegated turn");
  }
  if (isPiece(leaf.payload) && !leaf.payload.segment?.final) {
    throw wrong("its leaf is a piece of a stream, and not the final segment");
  }
}
