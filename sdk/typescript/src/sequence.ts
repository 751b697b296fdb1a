import { Refused } from "./errors.js";
import type { Bundle, VerifyRequest } from "./types.js";
import type { Accept } from "./verdict.js";

/** Ancestors that a request names and does not send, with their links in the verdict that accepted them. */
interface Ancestors {
  request: NonNullable<VerifyRequest["ancestors"]>;
  links: Accept["chain"];
}

/** Sends one verification: only its leaf if the ancestors are given, and otherwise its whole bundle. */
export type Send = (ancestors?: Ancestors) => Promise<Accept>;

/** Verifies the segments of one stream. After the first, it names their ancestors by an earlier accept. */
export class Sequence {
  #known: { bundle: Bundle; ancestors: Ancestors } | undefined;

  async verify(bundle: Bundle, send: Send): Promise<Accept> {
    if (this.#known && differsOnlyInLeaf(bundle, this.#known.bundle)) {
      try {
        return await send(this.#known.ancestors);
      } catch (error) {
        if (!(error instanceof Refused && error.status === 404)) {
          throw error;
        }
      }
    }
    const accept = await send();
    const count = bundle.chain.length - 1;
    const ancestors = { request: { verdict_id: accept.id, count }, links: accept.chain.slice(0, count) };
    // A repeated accept may have been given on another bundle.
    this.#known = count > 0 && !accept.replayed ? { bundle, ancestors } : undefined;
    return accept;
  }
}

/** It compares by identity, which holds for a line that had only its own receipt. */
function differsOnlyInLeaf({ chain, auxiliary_chains }: Bundle, known: Bundle): boolean {
  return (
    auxiliary_chains === known.auxiliary_chains &&
    chain.length === known.chain.length &&
    chain.slice(0, -1).every((receipt, position) => receipt === known.chain[position])
  );
}
