import { type Bytes, fromBase64, fromHex, fromUtf8, utf8 } from "./bytes.js";
import { canonical, isObject, parseStrictly, refuseOtherMembers } from "./json.js";
import { leafOf } from "./receipt.js";
import type { Bundle } from "./types.js";

/** What a producer sent to a consumer. Nothing in it has been verified. */
export interface Message {
  bundle: Bundle;
  /** The bytes to verify and to act on. For `output_json`, they are its RFC 8785 form. */
  output: Bytes;
  salt?: string;
}

const MEMBERS = ["bundle", "output", "output_base64", "output_json", "output_salt"];

export function parseObject(bytes: Uint8Array): Record<string, unknown> {
  const value = parseStrictly(fromUtf8(bytes));
  if (!isObject(value)) {
    throw new TypeError("a message must be a JSON object");
  }
  return value;
}

/** Reads a message. It refuses any other member, so a sender cannot set what the consumer expects. */
export function readMessage(sent: Record<string, unknown>): Message {
  refuseOtherMembers(sent, MEMBERS, "the message");
  const bundle = sent.bundle as Bundle;
  checkBundle(bundle);
  const salt = sent.output_salt ?? undefined;
  if (salt !== undefined) {
    fromHex(salt, 32, "output_salt");
  }
  return { bundle, output: readOutput(sent), salt: salt as string | undefined };
}

/** The verifier gives no verdict on these, and its refusal would look like the consumer's own failure. */
function checkBundle(bundle: Bundle): void {
  leafOf(bundle);
  refuseOtherMembers(bundle, ["chain", "auxiliary_chains"], "the bundle");
  const auxiliary: unknown = bundle.auxiliary_chains ?? [];
  if (!Array.isArray(auxiliary) || !auxiliary.every((chain) => Array.isArray(chain) && chain.length > 0)) {
    throw new TypeError("auxiliary_chains must be a list of chains, none of them empty");
  }
}

function readOutput({ output, output_base64, output_json }: Record<string, unknown>): Bytes {
  if (output_json === null) {
    throw new TypeError('output_json is null, which could mean no output: leave it out, or send "output": "null"');
  }
  if ([output, output_base64, output_json].filter((form) => form !== undefined && form !== null).length !== 1) {
    throw new TypeError("a message needs exactly one of output, output_base64 and output_json");
  }
  if (typeof output === "string") {
    return utf8(output);
  }
  if (typeof output_base64 === "string") {
    return fromBase64(output_base64, "output_base64");
  }
  if (output_json === undefined) {
    throw new TypeError("output and output_base64 must be strings");
  }
  return utf8(canonical(output_json));
}
