import { type Bytes, hex, saltedHash, sha256 } from "../bytes.js";
import { Refused } from "../errors.js";
import { quote } from "../json.js";
import { signedBytes } from "../receipt.js";
import type { Join, Recorder, Step, Task } from "../recorder.js";
import type { Bundle, Delegation, EventRequest, Payload, SignAnswer } from "../types.js";
import { Chain } from "./chain.js";
import { checkAnswer, checkSealable, draftInput, readDelegation } from "./delegation.js";
import { buildEvent, OpenTurn } from "./events.js";
import { isSignedBy, type Key, random } from "./key.js";
import { type Draft, type Link, linkBundle, type LinkedBundle, pathTo } from "./links.js";
import * as members from "./members.js";
import { checkedBytes, edgeManifest, newPayload, withEdgeSignatures } from "./payload.js";
import { formatTime, lifetimeOf, now, parseTime } from "./time.js";

/** Signs with a local key what the sidecar would sign, and refuses what it would refuse. */
export class KeyRecorder implements Recorder {
  readonly #deployer: string;
  readonly #key: Key;
  #chain = new Chain();
  /** This deployer's open turns, by instance. */
  readonly #turns = new Map<string, OpenTurn>();
  /** The joins of a stream, which every segment repeats. */
  #streamBranches: LinkedBundle[] | undefined;

  constructor(deployer: string, key: Key) {
    this.#deployer = deployer;
    this.#key = key;
  }

  /** Starts the chain from a bundle that ends in a receipt of this deployer. */
  startFrom(bundle: Bundle): Promise<void> {
    return asRefusal(async () => {
      const parent = await linkBundle(bundle);
      const { deployer } = parent.leaf.payload;
      if (deployer !== this.#deployer) {
        throw new Refused(403, `the parent is a receipt of ${quote(deployer)}, so its child needs a delegation`);
      }
      await this.#refuseForgery(parent.leaf, "the parent");
      this.#chain = new Chain(parent);
      for (const { payload } of pathTo(parent.leaf)) {
        this.#noteStep(payload);
      }
    });
  }

  bundle(): Bundle {
    return this.#chain.bundle();
  }

  append(step: Step, content: Bytes, joins: readonly Join[]): Promise<SignAnswer> {
    return asRefusal(async () => {
      const branches = this.#streamBranches ?? (await this.#readJoins(joins));
      const joined = [...new Map(branches.map(({ leaf }) => [leaf.id, leaf])).values()];
      const salt = random(32);
      const draft = { payload: await this.#payload(step, content, salt, joined), parent: this.#chain.parent, joined };
      this.#chain.check(draft, branches);
      const link = await this.#sign(draft);
      this.#chain.add(link, branches);
      if (step.segment) {
        this.#streamBranches = branches;
      } else {
        this.#noteStep(link.payload);
      }
      return answerFor(link, salt);
    });
  }

  seal(sent: Delegation, step: Step, task: Bytes): Promise<SignAnswer> {
    return asRefusal(async () => {
      const delegation = await readDelegation(sent);
      await checkSealable(delegation, this.#deployer, step, task);
      const parent = delegation.parent.leaf;
      const chain = new Chain(delegation.parent);
      chain.check({ payload: delegation.draft, parent, joined: [] });
      const signatures = [delegation.signature];
      if (parent.payload.deployer !== this.#deployer) {
        signatures.push(await this.#key.sign(edgeManifest(delegation.draft, parent.id)));
      }
      const link = await this.#sign({ payload: withEdgeSignatures(delegation.draft, signatures), parent, joined: [] });
      chain.add(link);
      this.#chain = chain;
      this.#noteStep(link.payload);
      return answerFor(link, delegation.salt);
    });
  }

  delegate(task: Task, content: Bytes): Promise<Delegation> {
    return asRefusal(async () => {
      const { parent, expires } = this.#chain;
      if (parent?.receipt.key_id.toLowerCase() !== this.#key.id) {
        throw new TypeError("the parent was signed by a key that this signer does not hold");
      }
      const time = now();
      if (time >= expires) {
        throw new RangeError(`a receipt that this one builds on expired at ${formatTime(expires)}`);
      }
      const terms = members.optional(task.terms, "terms", members.terms);
      // The child's input sets the terms, so they would otherwise shut the parent out.
      if (terms?.allowed_deployers?.includes(this.#deployer) === false) {
        terms.allowed_deployers.push(this.#deployer);
      }
      const salt = random(32);
      const seed = random(32);
      const { request_id, trace_id } = parent.payload.context ?? {};
      const choices = {
        deployer: task.deployer,
        system_id: task.system_id,
        created_at: formatTime(time),
        expires_at: formatTime(Math.min(time + lifetimeOf(task.lifetime_seconds), expires)),
        output_hash: await saltedHash(salt, await sha256(content)),
        context: members.context(task.context, { request_id, trace_id }),
        terms,
      };
      const draft = await draftInput(parent, choices, seed);
      this.#chain.check({ payload: draft, parent, joined: [] });
      return {
        bundle: this.bundle(),
        draft,
        signature_hex: await this.#key.sign(edgeManifest(draft, parent.id)),
        public_key_hex: hex(this.#key.publicKey),
        output_salt: hex(salt),
        seed: hex(seed),
      };
    });
  }

  /** Returns a step's payload. What the step leaves out comes from its turn's input. */
  async #payload(step: Step, content: Bytes, salt: Bytes, joined: Link[]): Promise<Payload> {
    const time = now();
    const turn = this.#turns.get(step.instance_id ?? "");
    const input = turn?.input;
    const event = await buildEvent(step.event as EventRequest, turn, time, salt);
    const isSalted = event.type === "input" || event.type === "tool_result";
    const isTool = event.type === "tool_call" || event.type === "tool_result";
    const digest = await sha256(content);
    const lifetime = input
      ? parseTime(input.expires_at) - parseTime(input.created_at)
      : lifetimeOf(step.lifetime_seconds);
    const audience = members.optional(step.audience ?? input?.audience, "audience", members.names);
    if (audience?.length === 0) {
      throw new TypeError("audience must name at least one consumer");
    }
    const toolOrTurn = isTool ? "per_tool_call" : "per_turn";
    return newPayload(this.#chain.parent, {
      deployer: this.#deployer,
      system_id: members.name(input?.system_id ?? step.system_id, "system_id"),
      instance_id: input?.instance_id ?? hex(random(16)),
      created_at: formatTime(time),
      expires_at: formatTime(time + lifetime),
      output_hash: isSalted ? await saltedHash(salt, digest) : digest,
      output_salted: isSalted || undefined,
      nonce: hex(random(16)),
      binding_scope: step.segment ? "per_n_tokens" : toolOrTurn,
      max_children: members.optional(step.max_children, "max_children", members.count) ?? null,
      context: members.context(step.context, input?.context),
      audience,
      depends_on: joined.length > 0 ? joined.map((link) => link.id) : undefined,
      event,
      segment: step.segment && this.#nextSegment(step.segment.final),
      attributes: members.optional(step.attributes, "attributes", members.object),
      terms: members.optional(step.terms, "terms", members.terms),
    });
  }

  #nextSegment(final: boolean): Payload["segment"] {
    const before = this.#chain.segment;
    if (!before?.payload.segment) {
      return { session_id: hex(random(16)), index: 0, prev: null, final };
    }
    const { session_id, index } = before.payload.segment;
    return { session_id, index: index + 1, prev: before.id, final };
  }

  async #readJoins(joins: readonly Join[]): Promise<LinkedBundle[]> {
    const branches: LinkedBundle[] = [];
    for (const { bundle, delegation } of joins) {
      const branch = await linkBundle(bundle);
      if (delegation) {
        checkAnswer(await readDelegation(delegation), branch.leaf, this.#deployer);
      }
      await this.#refuseForgery(branch.leaf, "the leaf of a joined chain");
      branches.push(branch);
    }
    return branches;
  }

  /** A key id is public, so anyone can put ours on a receipt that we never signed. */
  async #refuseForgery({ payload, receipt }: Link, subject: string): Promise<void> {
    const namesOurKey = payload.deployer === this.#deployer && receipt.key_id.toLowerCase() === this.#key.id;
    if (namesOurKey && !(await isSignedBy(this.#key.publicKey, signedBytes(payload), receipt.signature_hex))) {
      throw new TypeError(`${subject} names one of our keys, but that key did not sign it`);
    }
  }

  async #sign(draft: Draft): Promise<Link> {
    const bytes = checkedBytes(draft.payload);
    const [id, signature] = await Promise.all([sha256(bytes), this.#key.sign(bytes)]);
    return { ...draft, id, receipt: { payload: draft.payload, signature_hex: signature, key_id: this.#key.id } };
  }

  #noteStep(payload: Payload): void {
    if (payload.deployer !== this.#deployer) {
      return;
    }
    if (payload.event?.type === "input") {
      this.#turns.set(payload.instance_id, new OpenTurn(payload));
    } else if (payload.event?.type === "output") {
      this.#turns.delete(payload.instance_id);
    } else {
      this.#turns.get(payload.instance_id)?.add(payload);
    }
  }
}

function answerFor({ id, receipt, payload }: Link, salt: Bytes): SignAnswer {
  return {
    receipt,
    receipt_id: id,
    call_id: payload.event?.call_id,
    output_salt: payload.output_salted ? hex(salt) : undefined,
    arguments_salt: payload.event?.type === "tool_call" ? hex(salt) : undefined,
  };
}

/** Reports bad input as the sidecar does, so that code can move between the two signers. */
async function asRefusal<T>(work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    throw error instanceof Error && !(error instanceof Refused) ? new Refused(400, error.message) : error;
  }
}
