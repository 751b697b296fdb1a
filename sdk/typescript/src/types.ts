import type { components as Sidecar } from "./generated/sidecar.js";
import type { components as Verifier } from "./generated/verifier.js";

export type Bundle = Verifier["schemas"]["Bundle"];
export type Expect = Verifier["schemas"]["Expect"];
export type Payload = Verifier["schemas"]["Payload"];
export type Reason = NonNullable<Verifier["schemas"]["Reason"]>;
export type Receipt = Verifier["schemas"]["Receipt"];
export type Terms = NonNullable<Verifier["schemas"]["Terms"]>;
export type Verdict = Verifier["schemas"]["Verdict"];
export type VerifyRequest = Verifier["schemas"]["Request"];

// The sidecar describes a payload as any object, so these take the verifier's exact types for it.
export type Context = NonNullable<Sidecar["schemas"]["Context"]>;
export type Delegation = Omit<NonNullable<Sidecar["schemas"]["Delegation"]>, "bundle" | "draft"> & {
  bundle: Bundle;
  draft: Payload;
};
export type DelegationRequest = Sidecar["schemas"]["DelegationRequest"];
export type EventRequest = NonNullable<Sidecar["schemas"]["Event"]>;
export type SignAnswer = Omit<Sidecar["schemas"]["SignAnswer"], "bundle" | "receipt"> & {
  bundle?: Bundle;
  receipt: Receipt;
};
export type SignRequest = Sidecar["schemas"]["SignRequest"];

/**
 * What a receipt signs. Bytes stand for themselves, a string for its UTF-8, and any other JSON
 * value for its RFC 8785 form.
 */
export type Content = Uint8Array | string | number | boolean | object;
