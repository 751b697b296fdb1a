import { type Bytes, fromHex, hex, sha256, utf8 } from "../bytes.js";
import { canonical, quote } from "../json.js";
import type { EventRequest, Payload } from "../types.js";
import { random } from "./key.js";
import * as members from "./members.js";
import { parseTime } from "./time.js";

type Event = NonNullable<Payload["event"]>;

/** A turn that has had its input, but not its output. */
export class OpenTurn {
  readonly input: Payload;
  #calls = 0;
  /** When each allowed call that has no result yet was made, by its id. */
  readonly #awaited = new Map<string | undefined, number>();

  constructor(input: Payload) {
    this.input = input;
  }

  /** Notes a call or a result that has been signed. */
  add({ event, created_at }: Payload): void {
    if (event?.type === "tool_call") {
      this.#calls++;
      if (event.policy?.decision === "allow") {
        this.#awaited.set(event.call_id, parseTime(created_at));
      }
    } else if (event?.type === "tool_result") {
      this.#awaited.delete(event.call_id);
    }
  }

  /** Returns the members of a result's event, or throws if no call awaits it. */
  result({ call_id, status }: EventRequest, time: number): Partial<Event> {
    const id = members.name(call_id, "event.call_id");
    const madeAt = this.#awaited.get(id);
    if (madeAt === undefined) {
      throw new TypeError(
        `the result for call_id ${quote(id)} answers no earlier call that was allowed and has no result yet`,
      );
    }
    if (!Number.isSafeInteger(status)) {
      throw new TypeError("event.status must be a whole number");
    }
    return { call_id: id, status: status as number, latency_ms: Math.max(0, time - madeAt) / 1000 };
  }

  /** Returns the members of the output's event, or throws if it may not come yet. */
  output(): Partial<Event> {
    if (this.#awaited.size > 0) {
      throw new TypeError(`the output came while ${this.#awaited.size} allowed tool calls had no result`);
    }
    return { tool_calls: this.#calls };
  }
}

/** Returns the event to sign. `salt` hides a call's arguments. */
export async function buildEvent(
  request: EventRequest,
  turn: OpenTurn | undefined,
  time: number,
  salt: Bytes,
): Promise<Event> {
  const event = { type: request.type, references: references(request) };
  if (request.type === "input") {
    return event;
  }
  if (!turn) {
    throw new TypeError(`the parent has no open turn for this ${request.type} to belong to: begin one with an input`);
  }
  switch (request.type) {
    case "tool_call":
      return { ...event, ...toolCall(request), ...(await conceal(request, salt)) };
    case "tool_result":
      return { ...event, ...turn.result(request, time) };
    case "output":
      return { ...event, ...turn.output() };
  }
}

function references(request: EventRequest): Event["references"] {
  const checked = request.references?.map((reference) => {
    const { sha256, label } = members.object(reference, "a reference", ["sha256", "label"]);
    return {
      sha256: hex(fromHex(sha256, 32, "a reference's sha256")),
      label: members.optionalName(label, "a reference's label"),
    };
  });
  return checked?.length ? checked : undefined;
}

function toolCall({ tool, policy }: EventRequest): Partial<Event> {
  const { id, version, decision, rule, consent } = members.object(policy, "event.policy", [
    "id",
    "version",
    "decision",
    "rule",
    "consent",
  ]);
  if (decision !== "allow" && decision !== "deny") {
    throw new TypeError('event.policy.decision must be "allow" or "deny"');
  }
  return {
    call_id: hex(random(16)),
    tool: {
      name: members.name(tool?.name, "event.tool.name"),
      version: members.name(tool?.version, "event.tool.version"),
    },
    policy: {
      id: members.name(id, "event.policy.id"),
      version: members.name(version, "event.policy.version"),
      decision,
      rule: members.optionalName(rule, "event.policy.rule"),
      consent: members.optionalName(consent, "event.policy.consent"),
    },
  };
}

/** Hashes the arguments as a whole or, if some are to be in clear, each of the others under a salt of its own. */
async function conceal(request: EventRequest, salt: Bytes): Promise<Partial<Event>> {
  const args = members.object(request.arguments ?? {}, "event.arguments");
  const clear = request.clear_arguments ?? [];
  if (!Array.isArray(clear)) {
    throw new TypeError("event.clear_arguments must be a list");
  }
  if (clear.length === 0) {
    return { arguments_hash: await sha256(salt, utf8(canonical(args))) };
  }
  const key = await crypto.subtle.importKey("raw", salt, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  const entries: [string, unknown][] = [];
  for (const [name, value] of Object.entries(args)) {
    if (clear.includes(name)) {
      entries.push([name, value]);
    } else {
      const ownSalt = new Uint8Array(await crypto.subtle.sign("HMAC", key, utf8(name)));
      entries.push([name, { salted_sha256: await sha256(ownSalt, utf8(canonical({ [name]: value }))) }]);
    }
  }
  return { arguments: Object.fromEntries(entries) };
}
