import { readAll } from "./body.js";
import { type Bytes, saltedHash, sha256, utf8 } from "./bytes.js";
import { messageOf, Refused, Rejected } from "./errors.js";
import { isObject, refuseOtherMembers } from "./json.js";
import { type Message, parseObject, readMessage } from "./message.js";
import { isPiece, leafOf } from "./receipt.js";
import type { Bundle } from "./types.js";
import type { Accept } from "./verdict.js";

const HTTP_REQUEST = "verifierd.http_request";
const UNKNOWN_TYPE = "application/octet-stream";
const SALT_BYTES = 32;
const TITLES: Record<number, string> = {
  400: "Bad Request",
  403: "Forbidden",
  413: "Request Entity Too Large",
  422: "Unprocessable Entity",
  429: "Too Many Requests",
  503: "Service Unavailable",
};

/** A Fetch-style handler that also gets the verdict and the bundle, before its runtime's own arguments. */
export type VerifiedHandler<Rest extends unknown[]> = (
  request: Request,
  accepted: { verdict: Accept; bundle: Bundle },
  ...rest: Rest
) => Response | Promise<Response>;

/** What a message gives to the handler's request. */
interface Signed {
  body: Bytes;
  type: string;
  /** The producer's idempotency key, which is the same in all its attempts at one operation. */
  key?: string;
}

export function protect<Rest extends unknown[]>(
  handler: VerifiedHandler<Rest>,
  maxBytes: number,
  verify: (message: Message) => Promise<Accept>,
): (request: Request, ...rest: Rest) => Promise<Response> {
  return async (request, ...rest) => {
    let message: Message;
    let signed: Signed;
    let verified: Request;
    try {
      message = readMessage(parseObject(await readAll(request.body, maxBytes)));
      // This comes before the verdict, so that a misdirected message is not spent.
      signed = await readSigned(request, message);
      verified = withSignedBody(request, signed);
    } catch (error) {
      return error instanceof Refused ? problem(error.status, error.detail) : problem(400, messageOf(error));
    }
    let verdict: Accept;
    try {
      verdict = await verify(message);
    } catch (error) {
      return problemForSender(error);
    }
    verified.headers.set("idempotency-key", await idempotencyKey(verdict, message.bundle, signed));
    return handler(verified, { verdict, bundle: message.bundle }, ...rest);
  };
}

async function readSigned(request: Request, { bundle, output }: Message): Promise<Signed> {
  const { payload } = leafOf(bundle);
  if (isPiece(payload)) {
    throw new TypeError("this is one segment of a stream, and a whole output is needed");
  }
  const signed = payload.attributes?.[HTTP_REQUEST];
  return signed === undefined ? { body: output, type: UNKNOWN_TYPE } : match(signed, request, output);
}

/** A key that the producer signed is hashed with its deployer's name, so that no deployer can choose another's. */
async function idempotencyKey(verdict: Accept, bundle: Bundle, { key }: Signed): Promise<string> {
  return key ? sha256(utf8(`${leafOf(bundle).payload.deployer}\n${key}`)) : verdict.id;
}

/** Returns the request with the signed body, and without the headers that described the message. */
function withSignedBody(request: Request, { body, type }: Signed): Request {
  const headers = new Headers(request.headers);
  headers.delete("content-encoding");
  headers.delete("transfer-encoding");
  headers.set("content-type", type);
  headers.set("content-length", String(body.length));
  return new Request(request.url, { method: request.method, headers, body, signal: request.signal });
}

/** Reads a signed HTTP request, if that is the one that arrived. */
async function match(signed: unknown, request: Request, output: Bytes): Promise<Signed> {
  if (
    !isObject(signed) ||
    !Object.values(signed).every((value) => typeof value === "string") ||
    !signed.target === !signed.target_hash
  ) {
    throw new TypeError(
      `${HTTP_REQUEST} must be an object of strings: method, target or target_hash, and optionally content_type and idempotency_key`,
    );
  }
  refuseOtherMembers(signed, ["method", "target", "target_hash", "content_type", "idempotency_key"], HTTP_REQUEST);
  const { method, target, target_hash, content_type, idempotency_key } = signed as Partial<Record<string, string>>;
  const url = new URL(request.url);
  const arrived = url.href.slice(url.origin.length);
  // A concealed target is hashed with a salt, which comes first in the output.
  const salt = output.subarray(0, target_hash ? SALT_BYTES : 0);
  const isSameTarget = target_hash
    ? salt.length === SALT_BYTES && target_hash.toLowerCase() === (await saltedHash(salt, await sha256(utf8(arrived))))
    : target === arrived;
  if (method !== request.method || !isSameTarget) {
    throw new Refused(
      403,
      "the message signs another method, path or query than this request's, and they must match byte for byte",
    );
  }
  return { body: output.subarray(salt.length), type: content_type || UNKNOWN_TYPE, key: idempotency_key };
}

/** Leaves out the details, which would reveal the consumer's expectations and configuration. */
function problemForSender(error: unknown): Response {
  if (error instanceof Rejected) {
    return problem(422, `rejected: ${error.reason} (verdict ${error.verdict.id})`);
  }
  if (error instanceof Refused && error.status === 429) {
    // This is not logged, since a sender of forgeries could then fill the log.
    return problem(429, "the output was not accepted, and no verdict was recorded");
  }
  if (error instanceof Refused && error.status === 413) {
    return problem(413, "the message is too large to verify");
  }
  console.error("no verdict from verifierd:", messageOf(error));
  return problem(503, "the output could not be verified, and was not acted on");
}

function problem(status: number, detail: string): Response {
  const headers = {
    "content-type": "application/problem+json",
    "x-content-type-options": "nosniff",
    ...(status === 503 && { "retry-after": "1" }),
  };
  return Response.json({ title: TITLES[status], status, detail }, { status, headers });
}
