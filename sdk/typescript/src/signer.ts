import { contentBytes, isObject, refuseOtherMembers, snapshot } from "./json.js";
import { leafOf } from "./receipt.js";
import type { Recorder } from "./recorder.js";
import { type StepOptions, stepOf, Turn } from "./turn.js";
import type { Bundle, Content, Context, Delegation, Expect } from "./types.js";
import { Verifier } from "./verifier.js";

/** The options of a turn that starts a chain, or that follows a receipt of your own deployer. */
export interface OwnTurnOptions extends StepOptions {
  parent?: Bundle;
  /** Further bundles whose outputs the input used. */
  joins?: Bundle[];
  context?: Context;
  /** How long each receipt is valid. The default is a day. */
  lifetimeSeconds?: number;
}

/** The options of a turn that another agent delegated. The turn's input is the task, as it arrived. */
export interface DelegatedTurnOptions {
  delegation: Delegation;
  /** It must repeat the delegation's tenant and actor, because you vouch for those. */
  context?: Context;
  /** It must accept the task before the turn begins. The default is `new Verifier()`. */
  verifier?: Verifier;
  /** What the task's chain must satisfy, such as its `parent_deployer`. */
  expect?: Expect;
}

export type TurnOptions = OwnTurnOptions | DelegatedTurnOptions;
export type TurnCallback<T> = (turn: Turn) => T | Promise<T>;

/** What the sidecar's signer and the edge signer have in common. */
export abstract class BaseSigner {
  /** Returns a recorder that extends the parent, which is its own to change, or starts a chain. */
  protected abstract open(parent?: Bundle): Promise<Recorder>;

  /**
   * Signs the input of an agent's turn, runs the callback, and returns what that returns. The turn
   * takes no more steps afterwards, though a stream that it began goes on.
   */
  turn<T>(systemId: string, input: Content, callback: TurnCallback<T>): Promise<T>;
  turn<T>(systemId: string, input: Content, options: TurnOptions, callback: TurnCallback<T>): Promise<T>;
  async turn<T>(
    systemId: string,
    input: Content,
    ...rest: [TurnCallback<T>] | [TurnOptions, TurnCallback<T>]
  ): Promise<T> {
    const [options, callback] = rest.length === 1 ? [{}, rest[0]] : rest;
    const turn = await this.begin(systemId, input, options);
    try {
      return await callback(turn);
    } finally {
      await turn.end();
    }
  }

  /** Like {@link turn}, for a turn that does not fit in one callback. */
  async begin(systemId: string, input: Content, options: TurnOptions = {}): Promise<Turn> {
    // A delegation that is missing from a request is an error, and never starts a chain of our own.
    if ("delegation" in options) {
      return this.#beginDelegated(systemId, input, options);
    }
    const { parent, joins = [], context, lifetimeSeconds, ...others } = options;
    const step = {
      ...stepOf({ type: "input" }, others),
      system_id: systemId,
      context,
      lifetime_seconds: lifetimeSeconds,
    };
    const content = contentBytes(input);
    if (parent !== undefined) {
      leafOf(parent);
    }
    const recorder = await this.open(parent && snapshot(parent));
    const signed = await recorder.append(
      step,
      content,
      snapshot(joins).map((bundle) => ({ bundle })),
    );
    return new Turn(recorder, signed.receipt, signed);
  }

  /** Continues the open turn that a bundle ends in, such as a `turn.bundle` that was stored during a pause. */
  async resume(bundle: Bundle): Promise<Turn> {
    const leaf = leafOf(bundle);
    if (!leaf.payload.event || leaf.payload.event.type === "output") {
      throw new TypeError("the bundle does not end in an open turn");
    }
    return new Turn(await this.open(snapshot(bundle)), leaf);
  }

  async #beginDelegated(systemId: string, input: Content, options: DelegatedTurnOptions): Promise<Turn> {
    refuseOtherMembers(
      options,
      ["delegation", "context", "verifier", "expect"],
      "the options object of a delegated turn",
    );
    const { delegation, context, verifier = new Verifier(), expect } = options;
    if (!isObject(delegation)) {
      throw new TypeError("the delegation is missing, or is not an object");
    }
    const task = contentBytes(input);
    const recorder = await this.open();
    const signed = await recorder.seal(snapshot(delegation), { system_id: systemId, context }, task);
    // Sealing cannot tell whose key signed the parent, or whether the task is a replay.
    await verifier.verify(recorder.bundle(), task, {
      expect: { ...expect, event: "input" },
      outputSalt: signed.output_salt,
    });
    return new Turn(recorder, signed.receipt, signed);
  }
}
