export type Bytes = Uint8Array<ArrayBuffer>;

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { fatal: true });

/** Encodes text. It refuses half of a surrogate pair, which would get the same bytes as U+FFFD. */
export function utf8(text: string): Bytes {
  if (!text.isWellFormed()) {
    throw new TypeError("the text holds half of a surrogate pair, so it has no UTF-8 form");
  }
  return encoder.encode(text);
}

/** Decodes UTF-8 without a leading byte-order mark. It throws if the bytes are not valid. */
export function fromUtf8(bytes: Uint8Array): string {
  return decoder.decode(bytes);
}

export function concat(parts: readonly Uint8Array[]): Bytes {
  const whole = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}

export function hex(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Reads exactly `length` bytes of hex, in either case. `name` is for the error. */
export function fromHex(text: unknown, length: number, name: string): Bytes {
  if (typeof text !== "string" || text.length !== 2 * length || /[^0-9a-f]/i.test(text)) {
    throw new TypeError(`${name} must be ${2 * length} hex digits`);
  }
  return Uint8Array.from({ length }, (_, i) => parseInt(text.slice(2 * i, 2 * i + 2), 16));
}

export function base64(bytes: Uint8Array): string {
  const step = 8192; // A call can take only so many arguments.
  let binary = "";
  for (let start = 0; start < bytes.length; start += step) {
    binary += Reflect.apply(String.fromCharCode, null, bytes.subarray(start, start + step)) as string;
  }
  return btoa(binary);
}

/** Reads standard base64 with padding, and ignores line ends. `name` is for the error. */
export function fromBase64(text: string, name: string): Bytes {
  const joined = text.replace(/[\r\n]/g, "");
  if (joined.length % 4 !== 0 || /[^A-Za-z0-9+/]/.test(joined.replace(/==?$/, ""))) {
    throw new TypeError(`${name} must be standard base64 with padding`);
  }
  const binary = atob(joined);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) {
    bytes[i] = binary.charCodeAt(i);
  }
  return bytes;
}

/** Returns the SHA-256 of the parts joined, in lower-case hex. */
export async function sha256(...parts: Uint8Array[]): Promise<string> {
  return hex(new Uint8Array(await crypto.subtle.digest("SHA-256", concat(parts))));
}

/** Returns the hash that a receipt holds for salted content, given the content's plain digest. */
export function saltedHash(salt: Uint8Array, digest: string): Promise<string> {
  return sha256(salt, fromHex(digest, 32, "a digest"));
}
