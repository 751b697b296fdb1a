import { base64, type Bytes, utf8 } from "./bytes.js";
import { VerifierdError } from "./errors.js";
import { contentBytes, quote, refuseOtherMembers, refuseUnsetMembers, snapshot } from "./json.js";
import { leafOf } from "./receipt.js";
import type { Join, Recorder, Step } from "./recorder.js";
import { type Chunks, GATHER_MS, gatherSegments, toReadableStream } from "./segments.js";
import type { Bundle, Content, Context, Delegation, EventRequest, Receipt, SignAnswer, Terms } from "./types.js";

/** The members that any receipt may have. All are signed in clear. */
export interface StepOptions {
  /** The only consumers that may accept the receipt. Later steps have the input's by default. */
  audience?: string[];
  attributes?: Record<string, unknown>;
  maxChildren?: number;
  /** What every receipt below this one must keep to. */
  terms?: Terms;
  /** Digests of documents, by which the receipt can be found. */
  references?: EventRequest["references"];
}

export interface CallOptions extends StepOptions {
  /** The tool's version. The default is "unversioned". */
  version?: string;
  /** The policy that decided on the call. By default it is "none", and allows it. */
  policy?: NonNullable<EventRequest["policy"]>;
  /** The arguments to sign in clear. All others are signed as salted hashes. */
  clear?: string[];
}

export interface DelegateOptions {
  /** The tenant and the actor are not inherited, and the child must repeat them. */
  context?: Context;
  /** How long the whole task may take. */
  lifetimeSeconds?: number;
  /** What the child, and all that it delegates to or joins, must keep to. */
  terms?: Terms;
}

/** A tool call that has been signed. */
export interface Call {
  id: string;
  /** It proves the arguments later, and is in no receipt. */
  argumentsSalt: string;
}

/** An output with its bundle, as the body that a consumer's middleware takes. It has one of the three outputs. */
export interface SignedMessage {
  bundle: Bundle;
  output?: string;
  output_base64?: string;
  output_json?: unknown;
}

const NO_CONTENT = new Uint8Array();

/**
 * One turn of an agent: its input, any tool calls and their results, and its output. Steps may
 * overlap, and join the chain in the order in which they were made. One that throws is not recorded.
 */
export class Turn {
  /**
   * The salt of the input, of each call's arguments and of each result, by receipt id. They are in no
   * bundle. Store them if you may need to prove that content.
   */
  readonly salts: Record<string, string> = {};

  readonly #recorder: Recorder;
  readonly #instanceId: string;
  #queue: Promise<unknown> = Promise.resolve();
  #joins: Join[] = [];
  /** False from the moment that an output is asked for, so that no later join can be lost. */
  #isOpen = true;
  #hasEnded = false;

  /** Use a signer's `turn`, `begin` or `resume`. */
  constructor(recorder: Recorder, leaf: Receipt, input?: SignAnswer) {
    this.#recorder = recorder;
    this.#instanceId = leaf.payload.instance_id;
    if (input) {
      this.#keepSalt(input);
    }
  }

  /** The bundle that ends in the latest step. */
  get bundle(): Bundle {
    return this.#recorder.bundle();
  }

  /** Signs a tool call, whether it was allowed or denied. An allowed one needs a {@link result}. */
  async call(toolName: string, args: object = {}, options: CallOptions = {}): Promise<Call> {
    const {
      version = "unversioned",
      policy = { id: "none", version: "none", decision: "allow" },
      clear,
      ...others
    } = options;
    const event = {
      tool: { name: toolName, version },
      policy,
      arguments: args as Record<string, unknown>,
      clear_arguments: clear,
    };
    const signed = await this.#step(stepOf({ type: "tool_call", ...event }, others), NO_CONTENT);
    return { id: signed.call_id as string, argumentsSalt: signed.arguments_salt as string };
  }

  /** Signs what a call returned. The default status is 200. */
  async result(
    call: Pick<Call, "id">,
    output: Content,
    options: StepOptions & { status?: number } = {},
  ): Promise<void> {
    const { status = 200, ...others } = options;
    await this.#step(stepOf({ type: "tool_result", call_id: call.id, status }, others), contentBytes(output));
  }

  /**
   * Signs a call, runs the tool, and signs and returns its result. If the tool throws, the error's
   * text is signed with status 500, and the error is thrown again. A denied call is not run.
   */
  async run<Args extends object, Result>(
    toolName: string,
    tool: (args: Args) => Result | Promise<Result>,
    args: Args = {} as Args,
    options: CallOptions = {},
  ): Promise<Result> {
    const call = await this.call(toolName, args, options);
    if (options.policy?.decision === "deny") {
      throw new VerifierdError(`the policy denied the call to ${quote(toolName)}`);
    }
    let result: Result;
    let bytes: Bytes;
    try {
      result = await tool(args);
      bytes = resultBytes(result);
    } catch (error) {
      await this.result(call, String(error).toWellFormed(), { status: 500 });
      throw error;
    }
    await this.result(call, bytes);
    return result;
  }

  /** Writes and co-signs a child's input. Send the delegation with the task, and keep it for {@link join}. */
  async delegate(
    deployer: string,
    systemId: string,
    task: Content,
    options: DelegateOptions = {},
  ): Promise<Delegation> {
    refuseOtherMembers(options, ["context", "lifetimeSeconds", "terms"], "the options object");
    refuseUnsetMembers(options.terms, "terms");
    const { context, lifetimeSeconds, terms } = snapshot(options);
    const request = { deployer, system_id: systemId, context, lifetime_seconds: lifetimeSeconds, terms };
    const content = contentBytes(task);
    return this.#enqueue(() => this.#recorder.delegate(request, content));
  }

  /**
   * Has the next step record that it used another chain's output. Verify that output first. With
   * your own copy of a delegation, the bundle must answer it. If the join is refused, so is every
   * later step, so that nothing is signed that hides it.
   */
  join(bundle: Bundle, delegation?: Delegation): void {
    leafOf(bundle);
    const join = snapshot({ bundle, delegation });
    void this.#enqueue(() => this.#joins.push(join));
  }

  /** Signs the answer, which closes the turn. Every allowed call must have its result by then. */
  async output(output: Content, options: StepOptions = {}): Promise<SignedMessage> {
    const content = contentBytes(output);
    const member = outputMember(output);
    const signed = this.#step(stepOf({ type: "output" }, options), content);
    this.#isOpen = false;
    try {
      await signed;
    } catch (error) {
      this.#isOpen = !this.#hasEnded;
      throw error;
    }
    return { bundle: this.bundle, ...member };
  }

  /**
   * Closes the turn with a streamed answer, and returns its lines of NDJSON as a response's body. The
   * final segment is signed only if `chunks` ends normally. Chunks that arrive within `gatherMs` share
   * a segment, and no character is split between two.
   */
  stream(chunks: Chunks, options: StepOptions & { gatherMs?: number } = {}): ReadableStream<Bytes> {
    this.#checkOpen();
    const { gatherMs = GATHER_MS, ...others } = options;
    const step = stepOf({ type: "output" }, others);
    return toReadableStream(this.#signSegments(step, chunks, gatherMs, this.end()));
  }

  /** Waits for the steps that are under way, and refuses any later one. It signs nothing. */
  async end(): Promise<void> {
    this.#isOpen = false;
    this.#hasEnded = true;
    await this.#queue;
  }

  async *#signSegments(
    step: Step,
    chunks: Chunks,
    gatherMs: number,
    earlierSteps: Promise<void>,
  ): AsyncGenerator<Bytes> {
    await earlierSteps;
    let isFirst = true;
    for await (const { content, final } of gatherSegments(chunks, gatherMs)) {
      // A consumer may build on any segment, so each carries the joins.
      const { receipt } = await this.#recorder.append(
        { ...step, instance_id: this.#instanceId, segment: { final } },
        content,
        this.#joins,
      );
      const line = { ...(isFirst ? { bundle: this.bundle } : { receipt }), output_base64: base64(content) };
      isFirst = false;
      yield utf8(`${JSON.stringify(line)}\n`);
    }
  }

  #step(step: Step, content: Bytes): Promise<SignAnswer> {
    return this.#enqueue(async () => {
      const signed = await this.#recorder.append({ ...step, instance_id: this.#instanceId }, content, this.#joins);
      this.#joins = [];
      this.#keepSalt(signed);
      return signed;
    });
  }

  #keepSalt({ receipt_id, output_salt, arguments_salt }: SignAnswer): void {
    const salt = output_salt ?? arguments_salt;
    if (salt) {
      this.salts[receipt_id] = salt;
    }
  }

  /** A turn is one chain, so each step waits for the one before. */
  #enqueue<T>(work: () => T | Promise<T>): Promise<T> {
    this.#checkOpen();
    const done = this.#queue.then(work);
    this.#queue = done.catch(() => undefined);
    return done;
  }

  #checkOpen(): void {
    if (!this.#isOpen) {
      throw new VerifierdError("the turn has ended: it has had its output, or its callback has returned");
    }
  }
}

/** Returns the step for an event, as a copy that later changes to the arguments cannot reach. */
export function stepOf(event: EventRequest, options: StepOptions): Step {
  refuseOtherMembers(options, ["audience", "attributes", "maxChildren", "terms", "references"], "the options object");
  refuseUnsetMembers(options.terms, "terms");
  const { audience, attributes, maxChildren, terms, references } = options;
  return snapshot({ event: { ...event, references }, audience, attributes, max_children: maxChildren, terms });
}

/** A tool has run by now, so this takes what an output may not: nothing, null, or text that was cut inside a character. */
export function resultBytes(result: unknown): Bytes {
  if (result === undefined || result === null) {
    return utf8(result === null ? "null" : "");
  }
  return contentBytes(typeof result === "string" ? result.toWellFormed() : result);
}

function outputMember(output: Content): Omit<SignedMessage, "bundle"> {
  if (typeof output === "string") {
    return { output };
  }
  return output instanceof Uint8Array ? { output_base64: base64(output) } : { output_json: snapshot(output) };
}
