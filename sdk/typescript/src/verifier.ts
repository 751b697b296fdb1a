import { type ByteSource, readAll } from "./body.js";
import { base64, type Bytes, sha256 } from "./bytes.js";
import { contentBytes, refuseOtherMembers, refuseUnsetMembers, stringify } from "./json.js";
import type { Message } from "./message.js";
import { protect, type VerifiedHandler } from "./middleware.js";
import { StreamReader } from "./reader.js";
import { type Send, Sequence } from "./sequence.js";
import { Service, type ServiceOptions, type Transport } from "./service.js";
import type { Bundle, Content, Expect, VerifyRequest } from "./types.js";
import { type Accept, readAccept } from "./verdict.js";

/** A larger output would count against the limit on a request's JSON. */
const INLINE_OUTPUT_BYTES = 1 << 20;
const MAX_MESSAGE_BYTES = 16 << 20;
const MAX_ANSWER_BYTES = 16 << 20;

export interface VerifyOptions {
  /** What the chain must satisfy. Without it, a chain from any pinned deployer is acceptable. */
  expect?: Expect;
  /** Your name for this verification, such as a job's id. It gets the same verdict after a restart. */
  idempotencyKey?: string;
  /** The leaf's salt, if that is an input or a tool's result. */
  outputSalt?: string;
  /** Whether the verifier keeps the output if it accepts it. Otherwise it gets only the digest. */
  retain?: boolean;
  signal?: AbortSignal;
}

/** A consumer's demands on what strangers send. */
export interface Policy extends Pick<VerifyOptions, "expect" | "retain"> {
  /** The limit on a request's body, or on a line of a stream. The default is 16 MiB. */
  maxBytes?: number;
}

/** A client of one verifier. It reads `VERIFIERD_URL` and `VERIFIERD_TOKEN` unless the options give them. */
export class Verifier {
  readonly #service: Service<string | FormData>;

  constructor(options: ServiceOptions = {}) {
    this.#service = new Service("VERIFIERD", postWithFetch, options, { attempts: 5 });
  }

  /**
   * Returns the verdict only if the verifier accepts the output, which spends the bundle's leaf. It
   * throws a `Rejected` for a rejection. After any other error, the leaf may or may not be spent.
   *
   * All attempts share one idempotency key, so a lost answer does not turn into a replay.
   */
  async verify(bundle: Bundle, output: Content, options: VerifyOptions = {}): Promise<Accept> {
    // A misplaced demand, such as {deployer} for {expect: {deployer}}, must not be ignored.
    refuseOtherMembers(options, ["expect", "idempotencyKey", "outputSalt", "retain", "signal"], "the options object");
    return this.#prepare(bundle, contentBytes(output), options)();
  }

  /**
   * Reads a signed stream, and yields the bytes of each segment only once the verifier has accepted it. It ends
   * only after the final segment, and throws a `Truncated` if the source ends or fails before that.
   */
  readStream(source: Response | ByteSource, policy: Policy = {}): StreamReader {
    const sequence = new Sequence();
    return new StreamReader(source, checkPolicy(policy), (message, scope) => {
      const expect = { binding_scope: scope, ...policy.expect };
      return sequence.verify(message.bundle, this.#prepareMessage(message, { ...policy, expect }));
    });
  }

  /**
   * Wraps a Fetch-style handler, so that it runs only for an accepted message, and at most once for
   * each. Its request's body is exactly the signed bytes.
   */
  require<Rest extends unknown[]>(
    policy: Policy,
    handler: VerifiedHandler<Rest>,
  ): (request: Request, ...rest: Rest) => Promise<Response> {
    return protect(handler, checkPolicy(policy), (message) => this.#prepareMessage(message, policy)());
  }

  #prepareMessage({ bundle, output, salt }: Message, { expect, retain }: Policy): Send {
    return this.#prepare(bundle, output, { expect, retain, outputSalt: salt });
  }

  /** Returns a function that sends one verification, always under the same idempotency key. */
  #prepare(bundle: Bundle, output: Bytes, options: VerifyOptions): Send {
    const request: VerifyRequest = {
      bundle,
      expect: options.expect,
      idempotency_key: options.idempotencyKey ?? crypto.randomUUID(),
      output_salt: options.outputSalt,
      retain: options.retain,
    };
    refuseUnsetMembers(options.expect, "expect");
    return async (ancestors) => {
      const sent = ancestors
        ? { ...request, bundle: { chain: bundle.chain.slice(-1) }, ancestors: ancestors.request }
        : request;
      const answer = await this.#service.post("/verify", await encode(sent, output), options.signal);
      return readAccept(answer, bundle, ancestors?.links);
    };
  }
}

/** Returns the policy's limit on size. */
function checkPolicy(policy: Policy): number {
  refuseOtherMembers(policy, ["expect", "retain", "maxBytes"], "the policy");
  refuseUnsetMembers(policy.expect, "expect");
  const maxBytes = policy.maxBytes ?? MAX_MESSAGE_BYTES;
  if (!(maxBytes > 0)) {
    throw new RangeError("maxBytes must be positive");
  }
  return maxBytes;
}

async function encode(request: VerifyRequest, output: Bytes): Promise<string | FormData> {
  if (!request.retain) {
    return stringify({ ...request, output_sha256: await sha256(output) });
  }
  if (output.length <= INLINE_OUTPUT_BYTES) {
    return stringify({ ...request, output_base64: base64(output) });
  }
  const form = new FormData();
  for (const [name, value] of Object.entries(request)) {
    if (value !== undefined) {
      form.append(name, stringify(value));
    }
  }
  form.append("output", new Blob([output]));
  return form;
}

const postWithFetch: Transport<string | FormData> = async (url, authorization, body, timeoutMs, signal) => {
  const attempt = new AbortController();
  const abort = (): void => {
    attempt.abort(new Error(`no answer within ${timeoutMs} ms`));
  };
  const timer = setTimeout(abort, timeoutMs);
  signal?.addEventListener("abort", abort);
  try {
    const headers = { authorization, ...(typeof body === "string" && { "content-type": "application/json" }) };
    const response = await fetch(url, { method: "POST", headers, body, redirect: "manual", signal: attempt.signal });
    return {
      status: response.status,
      header: (name) => response.headers.get(name) ?? undefined,
      body: await readAll(response.body, MAX_ANSWER_BYTES),
    };
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
};
