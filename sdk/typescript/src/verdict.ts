import { Rejected } from "./errors.js";
import { isObject } from "./json.js";
import { parseObject } from "./message.js";
import { leafOf, receiptId } from "./receipt.js";
import { type Answer, strayAnswer } from "./service.js";
import type { Bundle, Verdict } from "./types.js";

/** A verdict that accepted an output. */
export interface Accept extends Verdict {
  accepted: true;
  /** Whether the verifier had already given it under this idempotency key, as after a lost answer. */
  replayed: boolean;
}

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i;

/**
 * Returns the answer's verdict if that accepts this bundle's leaf, and otherwise throws.
 * `namedLinks` are those of the ancestors that the request named, which the answer may leave out.
 */
export async function readAccept(answer: Answer, bundle: Bundle, namedLinks: Verdict["chain"] = []): Promise<Accept> {
  try {
    const { omitted_links: omitted = 0, ...verdict } = parseObject(answer.body) as Verdict;
    if (!UUID.test(verdict.id) || !/[1-9a-f]/i.test(verdict.id) || typeof verdict.accepted !== "boolean") {
      throw new TypeError("it is not a verdict");
    }
    if (!verdict.accepted && verdict.reason) {
      throw new Rejected(verdict.reason, verdict);
    }
    if (!verdict.accepted || verdict.reason || answer.status !== 200) {
      throw new TypeError("it is neither an accept nor a rejection");
    }
    if (!Number.isInteger(omitted) || omitted < 0 || omitted > namedLinks.length) {
      throw new TypeError("it leaves out links that the request did not name");
    }
    verdict.chain = [...namedLinks.slice(0, omitted), ...verdict.chain];
    const replayed = answer.header("idempotent-replayed") === "true" || verdict.replayed === true;
    const isSameLeaf = verdict.chain.at(-1)?.receipt_id === (await receiptId(leafOf(bundle)));
    if (!isSameLeaf && !(replayed && (await endsInSameDraft(verdict.chain, bundle)))) {
      throw new TypeError("it accepts another receipt");
    }
    return { ...verdict, accepted: true, replayed };
  } catch (error) {
    throw error instanceof Rejected ? error : strayAnswer(error);
  }
}

/**
 * Reports whether the links end in the bundle's co-signed leaf, perhaps sealed under another key.
 * That gives it another id, but the verifier answers a retry with its verdict on the first.
 */
async function endsInSameDraft(links: Verdict["chain"], bundle: Bundle): Promise<boolean> {
  const { payload } = leafOf(bundle);
  const parent = bundle.chain.at(-2);
  const link = links.at(-1);
  return (
    parent !== undefined &&
    isObject(link) &&
    links.length === bundle.chain.length &&
    payload.chain_proof.co_signers.length > 0 &&
    links.at(-2)?.receipt_id === (await receiptId(parent)) &&
    link.deployer === payload.deployer &&
    link.system_id === payload.system_id &&
    link.instance_id === payload.instance_id
  );
}
