import canonicalize from "canonicalize";

import { type Bytes, utf8 } from "./bytes.js";

/** A payload may nest 32 levels deep, and a message or a delegation adds a few around it. */
const MAX_NESTING = 40;

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Throws if the object has any other member, which could be a demand that nothing enforces. */
export function refuseOtherMembers(value: object, known: readonly string[], name: string): void {
  const other = Object.keys(value).find((member) => !known.includes(member));
  if (other !== undefined) {
    throw new TypeError(`${name} has the unknown member ${quote(other)}`);
  }
}

/** Throws if a demand is unset, as from a missing variable. JSON would drop it, and more would be allowed. */
export function refuseUnsetMembers(demands: object | undefined, name: string): void {
  for (const [member, value] of Object.entries(demands ?? {})) {
    if (value === undefined || value === null) {
      throw new TypeError(`${name}.${member} is ${String(value)}: give it a value, or leave it out`);
    }
  }
}

/** Quotes a stranger's text for an error. */
export function quote(text: string): string {
  return JSON.stringify(text.slice(0, 256));
}

/**
 * Like `JSON.stringify`, but refuses what that would silently empty, such as NaN, a Map or a
 * promise that was not awaited. Different values could otherwise share one hash.
 */
export function stringify(value: unknown): string {
  const text = JSON.stringify(value, (_, member: unknown) => {
    if (typeof member === "number" && !Number.isFinite(member)) {
      throw new TypeError(`${member} has no JSON form`);
    }
    if (isObject(member) && (Symbol.toStringTag in member || member instanceof Error || member instanceof RegExp)) {
      throw new TypeError(`${Object.prototype.toString.call(member)} has no JSON form`);
    }
    return member;
  }) as string | undefined;
  if (text === undefined) {
    throw new TypeError(`${typeof value} has no JSON form`);
  }
  return text;
}

/** Returns a copy of the value as JSON carries it, which later changes to the value cannot reach. */
export function snapshot<T>(value: T): T {
  return JSON.parse(stringify(value)) as T;
}

/** Returns the RFC 8785 form of a value. */
export function canonical(value: unknown): string {
  return canonicalize(snapshot(value)) as string;
}

/** Returns a copy of the bytes that content stands for. */
export function contentBytes(content: unknown): Bytes {
  if (content === null || content === undefined) {
    throw new TypeError(`the content is ${String(content)}: give text, bytes or another JSON value`);
  }
  if (content instanceof Uint8Array) {
    return new Uint8Array(content);
  }
  return utf8(typeof content === "string" ? content : canonical(content));
}

/**
 * Like `JSON.parse`, but refuses text that parsers read differently: a repeated member, half of a
 * surrogate pair, or a large number that a double would round. It also limits nesting.
 */
export function parseStrictly(text: string): unknown {
  const value: unknown = JSON.parse(text);
  const tokens = /["{}[\]:]|\d[\d.eE+-]*/g;
  const open: (Set<string> | null)[] = [];
  let lastString = "";
  for (let match = tokens.exec(text); match; match = tokens.exec(text)) {
    const [token] = match;
    if (token === '"') {
      tokens.lastIndex = endOfString(text, match.index);
      lastString = JSON.parse(text.slice(match.index, tokens.lastIndex)) as string;
      if (!lastString.isWellFormed()) {
        throw new SyntaxError("a string holds half of a surrogate pair");
      }
    } else if (token === ":") {
      addName(open.at(-1) as Set<string>, lastString);
    } else if (token === "{" || token === "[") {
      if (open.push(token === "{" ? new Set() : null) > MAX_NESTING) {
        throw new SyntaxError("the JSON is nested too deeply");
      }
    } else if (token === "}" || token === "]") {
      open.pop();
    } else {
      refuseRounding(token);
    }
  }
  return value;
}

/** Returns the index after the string that opens at `start`, in valid JSON. */
function endOfString(text: string, start: number): number {
  let at = start + 1;
  while (text[at] !== '"') {
    at += text[at] === "\\" ? 2 : 1;
  }
  return at + 1;
}

function addName(names: Set<string>, name: string): void {
  if (names.has(name)) {
    throw new SyntaxError(`the member ${quote(name)} is repeated`);
  }
  names.add(name);
}

function refuseRounding(token: string): void {
  const number = Number(token);
  if (number > Number.MAX_SAFE_INTEGER && significantDigits(token) !== significantDigits(String(number))) {
    throw new SyntaxError(`the number ${quote(token)} does not fit a double: send it as a string`);
  }
}

function significantDigits(number: string): string | undefined {
  return /[1-9](?:\d*[1-9])?/.exec(number.replace(/[eE].*|\./g, ""))?.[0];
}
