import { createHash } from "node:crypto";
import http from "node:http";
import https from "node:https";

import { type Bytes, fromUtf8 } from "./bytes.js";
import { Refused } from "./errors.js";
import { isObject } from "./json.js";
import type { Join, Recorder, Step, Task } from "./recorder.js";
import { Service, type ServiceOptions, strayAnswer, type Transport } from "./service.js";
import { BaseSigner } from "./signer.js";
import type { Bundle, Delegation, DelegationRequest, SignAnswer, SignRequest } from "./types.js";

/**
 * Signs through the sidecar, `attest serve`. It reads `ATTEST_URL` and `ATTEST_TOKEN` unless the
 * options give them. Its default attempts last long enough for the sidecar to restart.
 */
export class Signer extends BaseSigner {
  readonly #service: Service<string>;

  constructor(options: ServiceOptions = {}) {
    super();
    this.#service = new Service("ATTEST", postWithNode, options, { url: "http://127.0.0.1:8471", attempts: 8 });
  }

  protected open(parent?: Bundle): Promise<Recorder> {
    return Promise.resolve(new SidecarRecorder(this.#service, parent));
  }
}

/** Names its chain by the leaf's id, and keeps a copy for when the sidecar no longer has it. */
class SidecarRecorder implements Recorder {
  readonly #service: Service<string>;
  #bundle: Bundle;
  /** Unset until the sidecar has seen the chain. */
  #leafId: string | undefined;
  #isStreaming = false;

  constructor(service: Service<string>, parent: Bundle = { chain: [] }) {
    this.#service = service;
    this.#bundle = parent;
  }

  bundle(): Bundle {
    return { ...this.#bundle, chain: [...this.#bundle.chain] };
  }

  async append(step: Step, content: Bytes, joins: readonly Join[]): Promise<SignAnswer> {
    const request: SignRequest = { ...step, output_sha256: digest(content), bundle: false };
    if (joins.length > 0) {
      request.joins = joins.filter((join) => !join.delegation).map((join) => join.bundle);
      request.answers = joins.flatMap(({ bundle, delegation }) => (delegation ? { bundle, delegation } : []));
      request.bundle = !this.#isStreaming; // Only the sidecar knows how to order the auxiliary chains.
    }
    const answer = await this.#extend("/sign", (id, bundle) =>
      this.#isStreaming
        ? { ...request, segment: { ...step.segment, after_receipt_id: id, after: bundle } }
        : { ...request, parent_receipt_id: id, parent: bundle },
    );
    const signed = this.#keep(answer);
    this.#isStreaming = step.segment !== undefined;
    return signed;
  }

  async seal(delegation: Delegation, step: Step, task: Bytes): Promise<SignAnswer> {
    return this.#keep(await this.#post("/sign", { ...step, delegation, output_sha256: digest(task) }));
  }

  async delegate(task: Task, content: Bytes): Promise<Delegation> {
    const request = { ...task, output_sha256: digest(content) };
    const { delegation } = await this.#extend("/delegations", (id, bundle) => ({
      ...request,
      parent_receipt_id: id,
      parent: bundle,
    }));
    if (!isObject(delegation)) {
      throw strayAnswer();
    }
    return delegation as Delegation;
  }

  /** Posts a request that builds on the chain: by its id if the sidecar has it, and otherwise whole. */
  async #extend(
    path: string,
    build: (id?: string, bundle?: Bundle) => SignRequest | DelegationRequest,
  ): Promise<Record<string, unknown>> {
    if (this.#leafId !== undefined) {
      try {
        return await this.#post(path, build(this.#leafId));
      } catch (error) {
        if (!(error instanceof Refused && error.status === 404)) {
          throw error;
        }
      }
    }
    return this.#post(path, build(undefined, this.#bundle.chain.length > 0 ? this.#bundle : undefined));
  }

  /** A retry may sign a step twice. That does no harm, since the lost receipt is in no bundle. */
  async #post(path: string, request: SignRequest | DelegationRequest): Promise<Record<string, unknown>> {
    const { body } = await this.#service.post(path, JSON.stringify(request));
    try {
      return { ...(JSON.parse(fromUtf8(body)) as object) };
    } catch (error) {
      throw strayAnswer(error);
    }
  }

  #keep(answer: Record<string, unknown>): SignAnswer {
    if (!isObject(answer.receipt) || typeof answer.receipt_id !== "string") {
      throw strayAnswer();
    }
    const signed = answer as SignAnswer;
    if (signed.bundle) {
      this.#bundle = signed.bundle;
    } else {
      if (this.#isStreaming) {
        this.#bundle.chain.pop();
      }
      this.#bundle.chain.push(signed.receipt);
    }
    this.#leafId = signed.receipt_id;
    return signed;
  }
}

function digest(content: Bytes): string {
  return createHash("sha256").update(content).digest("hex");
}

// A step is on an agent's critical path, and Node's fetch takes about twice as long as this.
const postWithNode: Transport<string> = (url, authorization, body, timeout) =>
  new Promise((resolve, reject) => {
    const headers = { authorization, "content-type": "application/json" };
    const request = (url.startsWith("https:") ? https : http).request(
      url,
      { method: "POST", headers, timeout },
      (response) => {
        const chunks: Buffer[] = [];
        response.on("data", (chunk: Buffer) => chunks.push(chunk));
        response.on("error", reject);
        response.on("end", () => {
          resolve({
            status: response.statusCode ?? 0,
            header: (name) => response.headers[name]?.toString(),
            body: Buffer.concat(chunks),
          });
        });
      },
    );
    request.on("timeout", () => request.destroy(new Error(`no answer within ${timeout} ms`)));
    request.on("error", reject);
    request.end(body);
  });
