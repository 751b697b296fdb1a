import type { Bytes } from "./bytes.js";
import type { Bundle, Delegation, DelegationRequest, SignAnswer, SignRequest, Terms } from "./types.js";

/** A bundle whose output a step used, with the delegation that it answers, if any. */
export interface Join {
  bundle: Bundle;
  delegation?: Delegation;
}

/** The members of a request to sign that both signers take. */
export type Step = Pick<
  SignRequest,
  "system_id" | "instance_id" | "event" | "context" | "audience" | "attributes" | "max_children" | "lifetime_seconds"
> & {
  terms?: Terms;
  /** Makes the step the next segment of the chain's stream, which replaces the one before as the leaf. */
  segment?: { final: boolean };
};

export type Task = Pick<DelegationRequest, "deployer" | "system_id" | "context" | "lifetime_seconds"> & {
  terms?: Terms;
};

/**
 * Extends one chain, through the sidecar or with a local key. Its calls must not overlap, and one
 * that throws leaves the chain as it was. Every segment of a stream must have the same joins.
 */
export interface Recorder {
  bundle(): Bundle;
  append(step: Step, content: Bytes, joins: readonly Join[]): Promise<SignAnswer>;
  /** Starts the chain from a delegation, with the input that it drafts. */
  seal(delegation: Delegation, step: Pick<Step, "system_id" | "context">, task: Bytes): Promise<SignAnswer>;
  delegate(task: Task, content: Bytes): Promise<Delegation>;
}
