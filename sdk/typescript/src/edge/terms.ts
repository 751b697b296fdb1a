import { Refused } from "../errors.js";
import { quote } from "../json.js";
import type { Payload } from "../types.js";
import type { Draft, Link } from "./links.js";

/** The verifier refuses a bundle whose joins take more work than this to check. */
const MAX_JOIN_WORK = 100_000;

/** A receipt of the main chain that set terms. */
interface Setter {
  payload: Payload;
  /** Its changes of deployer since the root. */
  hops: number;
  deployers: Set<string> | undefined;
  tools: Set<string> | undefined;
}

/** A receipt that the chain's leaf stands on. */
interface Source {
  draft: Draft;
  /** Returns its hops from a setter, or undefined if it came before that setter. */
  hopsFrom: (setter: Setter) => number | undefined;
}

/** The terms that bind the next receipt of one chain, and the sources that they have been checked on. */
export class TermsInForce {
  readonly #setters: Setter[] = [];
  readonly #sources = new Map<string, Source>();
  readonly #names = new Set<string>();
  #leafHops = 0;
  #work = 0;

  /** Throws if the leaf's next child, or a source that is new with it, breaches the terms. */
  check(draft: Draft): void {
    if (this.#setters.length === 0) {
      return;
    }
    const own = this.#asSource(draft);
    const { brought } = this.#bringIn(own);
    const names = new Set([...brought.values()].flatMap((source) => namesOf(source.draft.payload)));
    for (const [id, source] of [["", own] as const, ...brought]) {
      const subject = id ? `the joined receipt ${id}` : "the receipt";
      for (const setter of this.#setters) {
        checkSource(source, setter, subject);
      }
      // Terms cannot be checked on work that a lifecycle only names.
      if (lifecycleNames(source.draft.payload).some((name) => !names.has(name) && !this.#names.has(name))) {
        throw new Refused(
          403,
          `${subject} is bound by terms, and its lifecycle names work that no parent link or depends_on ties to the chain`,
        );
      }
    }
  }

  /** Moves on to the leaf's child, which it does not check. */
  add(link: Link): void {
    const own = this.#asSource(link);
    const { brought, work } = this.#bringIn(own);
    this.#work = work;
    for (const [id, source] of brought.set(link.id, own)) {
      this.#sources.set(id, source);
      namesOf(source.draft.payload).forEach((name) => this.#names.add(name));
    }
    this.#leafHops += hopTo(link, link.parent);
    const { payload } = link;
    if (payload.terms) {
      const { allowed_deployers, allowed_tools } = payload.terms;
      this.#setters.push({
        payload,
        hops: this.#leafHops,
        deployers: allowed_deployers ? new Set([...allowed_deployers, payload.deployer]) : undefined,
        tools: allowed_tools ? new Set(allowed_tools) : undefined,
      });
    }
  }

  #asSource(draft: Draft): Source {
    const hops = this.#leafHops + hopTo(draft, draft.parent);
    return {
      draft,
      hopsFrom: (setter) =>
        draft.payload.ancestry_depth >= setter.payload.ancestry_depth ? hops - setter.hops : undefined,
    };
  }

  /**
   * Returns the sources that are new with a receipt, by id. Those that it joins directly come first,
   * so that each counts its hops by the fewest joins that reach it.
   */
  #bringIn(receipt: Source): { brought: Map<string, Source>; work: number } {
    const brought = new Map<string, Source>();
    const find = (link: Link | undefined): Source | undefined =>
      link && (this.#sources.get(link.id) ?? brought.get(link.id));
    const limits = this.#setters.filter((setter) => typeof setter.payload.terms?.max_hops === "number");
    const joiners = [receipt];
    let work = this.#work;
    for (const joiner of joiners) {
      for (const joined of joiner.draft.joined) {
        const branch: Link[] = [];
        for (let link: Link | undefined = joined; link && !find(link); link = link.parent) {
          branch.push(link);
        }
        for (const link of branch.reverse()) {
          work += 1 + link.joined.length + limits.length;
          if (work > MAX_JOIN_WORK && this.#setters.length > 0) {
            throw new Refused(
              413,
              `checking the terms across this bundle's joins takes more than ${MAX_JOIN_WORK} steps`,
            );
          }
          const source = joinedSource(link, find(link.parent), joiner, limits);
          brought.set(link.id, source);
          joiners.push(source);
        }
      }
    }
    return { brought, work };
  }
}

/** From each setter, a joined receipt counts on from its parent if that has a count, and otherwise from its joiner. */
function joinedSource(link: Link, parent: Source | undefined, joiner: Source, limits: Setter[]): Source {
  const hops = new Map<Setter, number>();
  for (const setter of limits) {
    const from = parent?.hopsFrom(setter) === undefined ? joiner : parent;
    hops.set(setter, (from.hopsFrom(setter) ?? 0) + hopTo(link, from.draft));
  }
  return { draft: link, hopsFrom: (setter) => hops.get(setter) };
}

function hopTo(next: Draft, from: Draft | undefined): number {
  return from && from.payload.deployer !== next.payload.deployer ? 1 : 0;
}

function checkSource(source: Source, setter: Setter, subject: string): void {
  const breach = (term: string, cause: string): Refused =>
    new Refused(
      403,
      `${subject} breaches terms.${term} of the receipt of ${quote(setter.payload.deployer)} at position ${setter.payload.ancestry_depth}: ${cause}`,
    );
  const { deployer, event } = source.draft.payload;
  if (setter.deployers?.has(deployer) === false) {
    throw breach("allowed_deployers", `its deployer ${quote(deployer)} is not listed`);
  }
  // A denied call never ran, so it may name any tool.
  const tool = event?.type === "tool_call" && event.policy?.decision !== "deny" ? (event.tool?.name ?? "") : undefined;
  if (tool !== undefined && setter.tools?.has(tool) === false) {
    throw breach("allowed_tools", `it calls the tool ${quote(tool)}, which is not listed`);
  }
  const hops = source.hopsFrom(setter) ?? 0;
  const limit = setter.payload.terms?.max_hops ?? Infinity;
  if (hops > limit) {
    throw breach("max_hops", `it is at hop ${hops}, and the limit is ${limit}`);
  }
}

/** Returns the names by which a lifecycle can refer to a payload. */
function namesOf({ instance_id, system_id }: Payload): string[] {
  return [`instance ${instance_id}`, `system ${system_id}`];
}

function lifecycleNames({ lifecycle }: Payload): string[] {
  if (lifecycle.event === "composite") {
    return lifecycle.constituents.map((instance) => `instance ${instance}`);
  }
  return lifecycle.event === "fine_tune" && lifecycle.base_system_id ? [`system ${lifecycle.base_system_id}`] : [];
}
