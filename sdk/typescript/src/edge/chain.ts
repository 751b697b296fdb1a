import type { Bundle, Receipt } from "../types.js";
import { type Draft, type Link, type LinkedBundle, MAX_RECEIPTS, pathTo, tooManyReceipts } from "./links.js";
import { TermsInForce } from "./terms.js";
import { formatTime, LEEWAY, parseTime } from "./time.js";

/** The chain that a signer is extending. A step that joins nothing costs the same at any length. */
export class Chain {
  /** The receipt that the next one goes under. */
  parent: Link | undefined;
  /** The latest segment of the stream under `parent`, if there is one. */
  segment: Link | undefined;
  /** The earliest expiry in the bundle. */
  expires = Infinity;

  readonly #terms = new TermsInForce();
  readonly #ids = new Set<string>();
  readonly #auxiliary: Link[] = [];
  readonly #auxiliaryIds = new Set<string>();

  constructor(start?: LinkedBundle) {
    if (start) {
      this.expires = start.expires;
      this.#addAuxiliary(start.auxiliary);
      for (const link of pathTo(start.leaf)) {
        this.#extend(link);
      }
    }
  }

  bundle(): Bundle {
    const chain = receiptsTo(this.segment ?? this.parent);
    return this.#auxiliary.length > 0 ? { chain, auxiliary_chains: this.#auxiliary.map(receiptsTo) } : { chain };
  }

  /** Throws if no verifier could accept the draft as the next receipt. `branches` are the bundles that it joins. */
  check(draft: Draft, branches: LinkedBundle[] = []): void {
    const created = parseTime(draft.payload.created_at);
    const expires = Math.min(this.expires, ...branches.map((branch) => branch.expires));
    if (created >= expires) {
      throw new RangeError(`a receipt that this one builds on expired at ${formatTime(expires)}`);
    }
    const auxiliary = [...this.#auxiliary, ...this.#newAuxiliary(branches)];
    if (
      auxiliary.reduce((total, leaf) => total + leaf.payload.ancestry_depth + 1, draft.payload.ancestry_depth + 1) >
      MAX_RECEIPTS
    ) {
      throw tooManyReceipts();
    }
    if (this.parent?.payload.max_children === 0) {
      throw new RangeError("the parent allows no children: its max_children is 0");
    }
    if (this.parent && created < parseTime(this.parent.payload.created_at) - LEEWAY) {
      throw new RangeError(
        "the receipt was created more than a minute before its parent: one of the two clocks is wrong",
      );
    }
    this.#terms.check(draft);
  }

  /** Adds a receipt whose draft has passed {@link check}. */
  add(link: Link, branches: LinkedBundle[] = []): void {
    this.#addAuxiliary(this.#newAuxiliary(branches));
    if (link.payload.segment) {
      this.segment = link;
      return;
    }
    this.expires = Math.min(
      this.expires,
      parseTime(link.payload.expires_at),
      ...branches.map((branch) => branch.expires),
    );
    this.#extend(link);
  }

  #extend(link: Link): void {
    this.#terms.add(link);
    this.#ids.add(link.id);
    this.parent = link;
  }

  #addAuxiliary(leaves: Link[]): void {
    for (const leaf of leaves) {
      this.#auxiliary.push(leaf);
      pathTo(leaf).forEach((link) => this.#auxiliaryIds.add(link.id));
    }
  }

  /** Returns the chains of the branches that the bundle lacks, each after those that it depends on. */
  #newAuxiliary(branches: LinkedBundle[]): Link[] {
    const added = new Set<string>();
    const leaves: Link[] = [];
    for (const branch of branches.filter(({ leaf }) => !this.#ids.has(leaf.id))) {
      for (const leaf of [...branch.auxiliary, branch.leaf]) {
        if (!this.#auxiliaryIds.has(leaf.id) && !added.has(leaf.id)) {
          leaves.push(leaf);
          pathTo(leaf).forEach((link) => added.add(link.id));
        }
      }
    }
    return leaves;
  }
}

function receiptsTo(leaf: Link | undefined): Receipt[] {
  return pathTo(leaf).map((link) => link.receipt);
}
