import type { Reason, Verdict } from "./types.js";

/** A failure to sign or to verify. Unless it is a {@link Rejected}, nothing was learned about the output. */
export class VerifierdError extends Error {
  override name = "VerifierdError";
}

/** The verifier rejected the output, and recorded that verdict. */
export class Rejected extends VerifierdError {
  override name = "Rejected";
  readonly reason: Reason;
  /** The index of the receipt that failed, if one did. */
  readonly position: number | null;
  readonly verdict: Verdict;

  constructor(reason: Reason, verdict: Verdict) {
    super(`rejected: ${reason}: ${verdict.detail}`);
    this.reason = reason;
    this.position = verdict.position;
    this.verdict = verdict;
  }
}

/** The verifier or the signer refused a request. The edge signer gives the statuses that the sidecar would. */
export class Refused extends VerifierdError {
  override name = "Refused";
  readonly status: number;
  readonly detail: string;

  constructor(status: number, detail: string) {
    super(`refused with status ${status}: ${detail}`);
    this.status = status;
    this.detail = detail;
  }
}

/** A stream ended before its final segment, so what was released is incomplete. */
export class Truncated extends VerifierdError {
  override name = "Truncated";

  constructor(options?: ErrorOptions) {
    super("the stream ended before its final segment", options);
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
