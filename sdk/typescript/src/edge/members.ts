// Each function checks a member that a caller or a stranger gave, and returns it as it is signed.
import { utf8 } from "../bytes.js";
import { isObject, refuseOtherMembers } from "../json.js";
import type { Context, Terms } from "../types.js";

export const CONTEXT_IDS = ["request_id", "trace_id", "tenant_id", "actor_id"] as const;

export function name(value: unknown, member: string): string {
  const bytes = typeof value === "string" ? utf8(value) : new Uint8Array();
  if (bytes.length < 1 || bytes.length > 256 || bytes.some((byte) => byte < 0x20)) {
    throw new TypeError(`${member} must be 1 to 256 bytes of UTF-8, without control characters`);
  }
  return value as string;
}

/** An empty string counts as absent, as it does at the sidecar. */
export function optionalName(value: unknown, member: string): string | undefined {
  return value === "" ? undefined : optional(value, member, name);
}

export function names(value: unknown, member: string): string[] {
  if (!Array.isArray(value)) {
    throw new TypeError(`${member} must be a list`);
  }
  return value.map((item) => name(item, `each of ${member}`));
}

export function count(value: unknown, member: string): number {
  if (typeof value !== "number" || !Number.isSafeInteger(value) || value < 0) {
    throw new TypeError(`${member} must be a whole number, and not negative`);
  }
  return value;
}

/** Checks an object, which may have any members unless `known` lists them. */
export function object(value: unknown, member: string, known?: readonly string[]): Record<string, unknown> {
  if (!isObject(value)) {
    throw new TypeError(`${member} must be an object`);
  }
  if (known) {
    refuseOtherMembers(value, known, member);
  }
  return value;
}

export function optional<T>(
  value: unknown,
  member: string,
  check: (value: unknown, member: string) => T,
): T | undefined {
  return value === undefined || value === null ? undefined : check(value, member);
}

/** Returns the context with the defaults filled in, or undefined if it has no id. */
export function context(value: unknown, defaults?: Context | null): Context | undefined {
  const given = object(value ?? {}, "context", CONTEXT_IDS);
  const ids = CONTEXT_IDS.map((id) => [id, optionalName(given[id], `context.${id}`) ?? defaults?.[id]]).filter(
    ([, text]) => text,
  );
  return ids.length > 0 ? (Object.fromEntries(ids) as Context) : undefined;
}

export function terms(value: unknown, member: string): Terms {
  const given = object(value, member, ["allowed_deployers", "allowed_tools", "max_hops"]);
  return {
    allowed_deployers: optional(given.allowed_deployers, "terms.allowed_deployers", names),
    allowed_tools: optional(given.allowed_tools, "terms.allowed_tools", names),
    max_hops: optional(given.max_hops, "terms.max_hops", count),
  };
}
