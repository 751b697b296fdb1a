import { fromUtf8 } from "./bytes.js";
import { messageOf, Refused, VerifierdError } from "./errors.js";
import { isObject, quote } from "./json.js";

const FIRST_PAUSE_MS = 100;
/** If Retry-After asks for a longer wait, the call fails at once. */
const LONGEST_PAUSE_MS = 30_000;
const RETRIED_STATUSES = [408, 429, 502, 503, 504];
/** Node's codes for a certificate that is not trusted, and for a server that does not speak TLS. */
const TLS_FAILURE =
  /CERT|^UNABLE_TO_VERIFY_|^(INVALID_CA|INVALID_PURPOSE|PATH_LENGTH_EXCEEDED|EPROTO)$|^ERR_SSL_(WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG)$/;

export interface ServiceOptions {
  url?: string;
  token?: string;
  /** The most attempts that one call makes. */
  attempts?: number;
  /** The limit on each attempt. The default is one minute. */
  timeoutMs?: number;
}

/** A response that has been read to its end. */
export interface Answer {
  status: number;
  header(name: string): string | undefined;
  body: Uint8Array;
}

/** Makes one POST. It must not follow a redirect, which would send the token elsewhere. */
export type Transport<Body> = (
  url: string,
  authorization: string,
  body: Body,
  timeoutMs: number,
  signal?: AbortSignal,
) => Promise<Answer>;

/** The verifier or the sidecar, with the retries that both need. */
export class Service<Body> {
  readonly #transport: Transport<Body>;
  readonly #url: string;
  readonly #authorization: string;
  readonly #attempts: number;
  readonly #timeoutMs: number;

  /** `prefix` is that of the environment variables that stand in for the URL and the token. */
  constructor(
    prefix: string,
    transport: Transport<Body>,
    options: ServiceOptions,
    defaults: { url?: string; attempts: number },
  ) {
    this.#transport = transport;
    this.#url = parseUrl(options.url ?? environment(`${prefix}_URL`) ?? defaults.url ?? "", `${prefix}_URL`);
    this.#authorization = `Bearer ${parseToken(options.token ?? environment(`${prefix}_TOKEN`) ?? "", `${prefix}_TOKEN`)}`;
    this.#attempts = options.attempts ?? defaults.attempts;
    this.#timeoutMs = options.timeoutMs ?? 60_000;
    if (!(this.#attempts >= 1 && this.#timeoutMs > 0)) {
      throw new RangeError("attempts and timeoutMs must be positive");
    }
  }

  /** Posts a request that is safe to repeat, and returns an answer whose status is 2xx or 422. */
  async post(path: string, body: Body, signal?: AbortSignal): Promise<Answer> {
    for (let attempt = 1; ; attempt++) {
      signal?.throwIfAborted();
      const outcome = await this.#attempt(path, body, signal);
      if ("status" in outcome) {
        return outcome;
      }
      signal?.throwIfAborted();
      if (attempt >= this.#attempts || outcome.retryAfterMs > LONGEST_PAUSE_MS) {
        throw outcome.error;
      }
      const backoff = Math.min(FIRST_PAUSE_MS * 2 ** (attempt - 1), LONGEST_PAUSE_MS);
      await pause(outcome.retryAfterMs + (backoff * (1 + Math.random())) / 2, signal);
    }
  }

  /** Returns an answer, or a failure that a retry may fix. It throws any other failure. */
  async #attempt(
    path: string,
    body: Body,
    signal?: AbortSignal,
  ): Promise<Answer | { error: Error; retryAfterMs: number }> {
    let answer: Answer;
    try {
      answer = await this.#transport(this.#url + path, this.#authorization, body, this.#timeoutMs, signal);
    } catch (cause) {
      const reason = messageOf((cause as Error).cause ?? cause);
      const error = new VerifierdError(`no answer from ${this.#url}${path}: ${reason}`, { cause });
      if (isTlsFailure(cause)) {
        throw error;
      }
      return { error, retryAfterMs: 0 };
    }
    const { status } = answer;
    if ((status >= 200 && status < 300) || status === 422) {
      return answer;
    }
    const detail = problemDetail(answer.body);
    const error = new Refused(status, describeRefusal(answer, detail));
    // The verifier's own 429 is a rejection that it did not store, so a retry would only repeat it.
    if (!RETRIED_STATUSES.includes(status) || (status === 429 && detail)) {
      throw error;
    }
    return { error, retryAfterMs: retryAfterMs(answer.header("retry-after") ?? "") };
  }
}

export function strayAnswer(cause?: unknown): VerifierdError {
  return new VerifierdError(
    "what came back is not the answer to this request: check the URL, and any proxy or cache on the way",
    { cause },
  );
}

function isTlsFailure(error: unknown): boolean {
  return (
    error instanceof Error && (("code" in error && TLS_FAILURE.test(String(error.code))) || isTlsFailure(error.cause))
  );
}

function environment(name: string): string | undefined {
  // Edge runtimes have no process, and pass their settings as options.
  return (globalThis as { process?: { env: Record<string, string | undefined> } }).process?.env[name];
}

/** Removes what editors and env files put around a setting: a byte-order mark, white space and quotes. */
function unwrap(setting: string): string {
  return setting
    .trim()
    .replace(/^(["'])(.*)\1$/s, "$2")
    .trim();
}

function parseUrl(setting: string, variable: string): string {
  const text = unwrap(setting);
  if (!/^https?:\/\/[^/@?#\s]+(\/[^?#\s]*)?$/i.test(text) || !URL.canParse(text)) {
    throw new TypeError(`the url option or ${variable} must look like https://host[:port][/prefix]`);
  }
  return new URL(text).href.replace(/\/+$/, "");
}

function parseToken(setting: string, variable: string): string {
  const token = unwrap(setting);
  if (!/^[ -~]+$/.test(token)) {
    throw new TypeError(`the token option or ${variable} must be set, to one line of ASCII`);
  }
  return token;
}

function problemDetail(body: Uint8Array): string | undefined {
  try {
    const problem: unknown = JSON.parse(fromUtf8(body));
    return isObject(problem) && typeof problem.detail === "string" ? problem.detail : undefined;
  } catch {
    return undefined; // A proxy's page. The status is enough.
  }
}

function describeRefusal(answer: Answer, detail: string | undefined): string {
  if (answer.status >= 300 && answer.status < 400) {
    return `the answer is a redirect to ${quote(answer.header("location") ?? "")}, and the token is never sent on: use the service's own URL`;
  }
  return detail || "something else answered: check the URL, and any proxy on the way";
}

function retryAfterMs(header: string): number {
  if (/^\d+$/.test(header)) {
    return Number(header) * 1000;
  }
  return Math.max(Date.parse(header) - Date.now(), 0) || 0;
}

/** Waits for the time to pass, or for the signal. */
function pause(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const end = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, ms);
    signal?.addEventListener("abort", end);
  });
}
