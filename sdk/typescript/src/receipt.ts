import { type Bytes, sha256, utf8 } from "./bytes.js";
import { canonical, isObject } from "./json.js";
import type { Bundle, Payload, Receipt } from "./types.js";

/** Returns the bytes that a payload's signature covers. */
export function signedBytes(payload: Payload): Bytes {
  const text = canonical(payload);
  if (payload.schema_version !== "v2") {
    return utf8(text);
  }
  return utf8(text.replace(/[\u007f-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`));
}

export function receiptId(receipt: Receipt): Promise<string> {
  return sha256(signedBytes(receipt.payload));
}

/** Returns the last receipt of a bundle, which may be a stranger's. It checks only that one is there. */
export function leafOf(bundle: Bundle): Receipt {
  const leaf: unknown = isObject(bundle) && Array.isArray(bundle.chain) ? bundle.chain.at(-1) : undefined;
  if (!isObject(leaf) || !isObject(leaf.payload)) {
    throw new TypeError("a bundle must be an object whose chain ends in a receipt");
  }
  return leaf as Receipt;
}

/** Reports whether a payload signs only a part of a streamed output. */
export function isPiece({ segment, binding_scope }: Payload): boolean {
  return segment ? !(segment.index === 0 && segment.final) : binding_scope === "per_n_tokens";
}
