// What both entries export. It uses only Web APIs.
export { Refused, Rejected, Truncated, VerifierdError } from "./errors.js";
export type { VerifiedHandler } from "./middleware.js";
export type { StreamReader } from "./reader.js";
export { receiptId } from "./receipt.js";
export type { Chunks } from "./segments.js";
export type { ServiceOptions } from "./service.js";
export type { BaseSigner, DelegatedTurnOptions, OwnTurnOptions, TurnOptions } from "./signer.js";
export type { Call, CallOptions, DelegateOptions, SignedMessage, StepOptions, Turn } from "./turn.js";
export type {
  Bundle,
  Content,
  Context,
  Delegation,
  Expect,
  Payload,
  Reason,
  Receipt,
  Terms,
  Verdict,
} from "./types.js";
export type { Accept } from "./verdict.js";
export { type Policy, Verifier, type VerifyOptions } from "./verifier.js";
