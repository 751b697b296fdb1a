// Signs runs of the OpenAI Agents SDK.
//
// The SDK does not wait for its event listeners, so they cannot sign a call before its tool runs. This
// uses tool guardrails and the handoff callback, which it does wait for. They are added to the
// caller's own agents and tools, because the SDK knows those by identity, and do nothing in other runs.
import { AsyncLocalStorage } from "node:async_hooks";

import {
  Agent,
  type AgentInputItem,
  type NonStreamRunOptions,
  Runner,
  type RunResult,
  RunState,
  type Tool,
  ToolGuardrailFunctionOutputFactory,
} from "@openai/agents";

import { VerifierdError } from "./errors.js";
import { isObject, parseStrictly, quote } from "./json.js";
import { type Outcome, watchNextInvocation, watchServer } from "./openai-agents-watch.js";
import { leafOf } from "./receipt.js";
import { Signer } from "./sidecar.js";
import type { BaseSigner, TurnOptions } from "./signer.js";
import { type Call, resultBytes, type SignedMessage, type Turn } from "./turn.js";
import type { Bundle } from "./types.js";

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- the SDK's own bound on an agent's type
type AnyAgent = Agent<any, any>;

export type SignedRunOptions<TContext, TAgent extends AnyAgent> = NonStreamRunOptions<TContext, TAgent> & {
  /** The default is `new Signer()`. */
  signer?: BaseSigner;
  /** The default is `new Runner()`. */
  runner?: Runner;
  /** The options of the first agent's turn, such as its `context` or a `delegation`. */
  turn?: TurnOptions;
  /** With a `RunState` as the input, the `bundle` that the paused run returned. */
  resume?: Bundle;
};

export interface SignedRun<TContext, TAgent extends AnyAgent> {
  result: RunResult<TContext, TAgent>;
  /** The signed final output, or undefined if the run has paused for an approval. */
  message: SignedMessage | undefined;
  /** The run so far. */
  bundle: Bundle;
}

/**
 * Is like the SDK's `run`, but signs the run. Each agent has a turn under its name, and a handoff is
 * the output that leads to the next. A tool does not run unless its call has been signed.
 */
export async function run<TAgent extends AnyAgent, TContext = undefined>(
  agent: TAgent,
  input: string | AgentInputItem[] | RunState<TContext, TAgent>,
  options: SignedRunOptions<TContext, TAgent> = {},
): Promise<SignedRun<TContext, TAgent>> {
  const { signer = new Signer(), runner = new Runner(), turn: turnOptions, resume, ...runOptions } = options;
  if ((runOptions as { stream?: boolean }).stream) {
    throw new TypeError("a signed run cannot stream");
  }
  const isResumed = input instanceof RunState;
  if (isResumed !== (resume !== undefined)) {
    throw new TypeError("to resume a run, give both its state and, as resume, its bundle");
  }
  const current = isResumed ? input.currentAgent : agent;
  instrumentInnerAgents();
  instrument(current);
  const turn = resume ? await signer.resume(resume) : await signer.begin(agent.name, input, turnOptions);
  const recording = new Recording(signer, current, turn);
  try {
    const result = await scopes.run({ recording, isInner: false, calls: new Map() }, () =>
      runner.run(agent, input, runOptions),
    );
    const message = await recording.finish(result);
    return { result, message, bundle: recording.turn.bundle };
  } finally {
    await recording.turn.end();
  }
}

/** Returns the turn of the agent that is running, with which a tool can delegate and join. */
export function currentTurn(): Turn {
  const recording = scopes.getStore()?.recording;
  if (!recording) {
    throw new VerifierdError("no signed run is under way");
  }
  return recording.turn;
}

interface OpenCall extends Outcome {
  call: Call;
}

/** The signed run, or the inside of one of its tools, where another agent may run. */
interface Scope {
  recording: Recording;
  isInner: boolean;
  /** The calls that await a result, by the model's id for each. Another scope may use the same ids. */
  calls: Map<string, OpenCall>;
}

const scopes = new AsyncLocalStorage<Scope>();
const instrumented = new WeakSet<object>();
const GUARDRAIL = "verifierd";

class Recording {
  agent: AnyAgent;
  turn: Turn;
  readonly #signer: BaseSigner;
  readonly #openCalls = new Set<Call>();

  constructor(signer: BaseSigner, agent: AnyAgent, turn: Turn) {
    this.#signer = signer;
    this.agent = agent;
    this.turn = turn;
  }

  async call({ calls }: Scope, id: string, toolName: string, args: string): Promise<void> {
    // The SDK can be set to run a call's guardrails before its approval as well as after.
    if (!calls.has(id)) {
      const call = await this.turn.call(toolName, parseArguments(args));
      this.#openCalls.add(call);
      calls.set(id, { call, hasReturned: false, hasFailed: false });
    }
  }

  async result({ calls }: Scope, id: string, output: unknown): Promise<void> {
    const open = calls.get(id);
    if (!open) {
      throw new VerifierdError(`the call ${quote(id)} has a result, but was not signed`);
    }
    calls.delete(id);
    this.#openCalls.delete(open.call);
    await this.turn.result(open.call, resultBytes(output), { status: open.hasReturned && !open.hasFailed ? 200 : 500 });
  }

  async handOff(next: AnyAgent): Promise<void> {
    instrument(next);
    await this.#failOpenCalls();
    const handoff = { handoff_to: next.name };
    const { bundle } = await this.turn.output(handoff);
    const { context, audience, created_at, expires_at } = leafOf(bundle).payload;
    const lifetimeSeconds = Math.ceil((Date.parse(expires_at) - Date.parse(created_at)) / 1000);
    const options = { parent: bundle, context: context ?? undefined, audience: audience ?? undefined, lifetimeSeconds };
    this.turn = await this.#signer.begin(next.name, handoff, options);
    this.agent = next;
  }

  /** Signs the final output, unless the run has paused. */
  async finish<TContext, TAgent extends AnyAgent>(
    result: RunResult<TContext, TAgent>,
  ): Promise<SignedMessage | undefined> {
    await this.#failOpenCalls();
    if (result.interruptions.length > 0) {
      return undefined;
    }
    if (result.lastAgent !== this.agent) {
      throw new VerifierdError("the run made a handoff that could not be signed");
    }
    // The result's items go back to the start of the run, across every pause.
    const executed = result.newItems.filter(
      (item) => item.type === "tool_call_output_item" && item.executionStatus === "executed",
    );
    const signed = this.turn.bundle.chain.filter(({ payload }) => payload.event?.type === "tool_call");
    if (signed.length < executed.length) {
      throw new VerifierdError("the bundle lacks some of the run's calls: resume with that of the latest pause");
    }
    // The model's provider runs these, so they can be signed only afterwards.
    for (const { rawItem } of result.newItems) {
      if (rawItem.type === "hosted_tool_call") {
        const call = await this.turn.call(rawItem.name, parseArguments(rawItem.arguments ?? "{}"));
        await this.turn.result(call, rawItem, { status: rawItem.status === "failed" ? 500 : 200 });
      }
    }
    return this.turn.output(result.finalOutput as object);
  }

  async #failOpenCalls(): Promise<void> {
    for (const call of this.#openCalls) {
      this.#openCalls.delete(call);
      await this.turn.result(call, "the agent stopped before this call finished", { status: 500 });
    }
  }
}

/** A tool can run any agent, and nothing shows which. Every agent lists its tools before it acts. */
function instrumentInnerAgents(): void {
  const prototype = Agent.prototype as AnyAgent;
  if (instrumented.has(prototype)) {
    return;
  }
  instrumented.add(prototype);
  // eslint-disable-next-line @typescript-eslint/unbound-method -- it is applied to an agent below
  const { getAllTools } = prototype;
  prototype.getAllTools = function (this: AnyAgent, ...args) {
    if (scopes.getStore() && !instrumented.has(this)) {
      instrument(this);
      return this.getAllTools(...args);
    }
    return getAllTools.apply(this, args);
  };
}

function instrument(agent: AnyAgent): void {
  if (instrumented.has(agent)) {
    return;
  }
  instrumented.add(agent);
  agent.tools.forEach(guard);

  const getAllTools = agent.getAllTools.bind(agent);
  agent.getAllTools = async (...args) => {
    const tools = await getAllTools(...args);
    const scope = scopes.getStore();
    if (!scope) {
      return tools;
    }
    // A shell may run at the model's provider, where nothing could stop it later.
    const unsignable = tools.find((tool) => tool.type !== "function" && tool.type !== "hosted_tool");
    if (unsignable) {
      throw cannotSign(unsignable);
    }
    if ((scope.isInner || agent.handoffs.length > 0) && tools.some((tool) => tool.type === "hosted_tool")) {
      throw new VerifierdError(
        `the agent ${quote(agent.name)} has hosted tools and handoffs, or runs inside a tool, so its hosted calls could not be signed`,
      );
    }
    agent.mcpServers.forEach(watchServer);
    tools.forEach(guard);
    return tools;
  };

  const getEnabledHandoffs = agent.getEnabledHandoffs.bind(agent);
  agent.getEnabledHandoffs = async (context) =>
    (await getEnabledHandoffs(context)).map((handoff) =>
      handoff.clone({
        async onInvokeHandoff(...args) {
          const next = await handoff.onInvokeHandoff(...args);
          const scope = scopes.getStore();
          // The handoffs of an agent inside a tool are part of that one call.
          if (scope && !scope.isInner) {
            await scope.recording.handOff(next);
          }
          return next;
        },
      }),
    );

  agent.on("agent_tool_start", (_, tool, { toolCall }) => {
    const scope = scopes.getStore();
    if (!scope) {
      return;
    }
    if (tool.type !== "function" || !instrumented.has(tool)) {
      throw cannotSign(tool);
    }
    // There is no signed call if another guardrail has rejected it, and then the tool does not run.
    const open = "callId" in toolCall ? scope.calls.get(toolCall.callId) : undefined;
    if (open) {
      const inner = { recording: scope.recording, isInner: true, calls: new Map<string, OpenCall>() };
      watchNextInvocation(tool, open, (work) => scopes.run(inner, work));
    }
  });
}

function cannotSign({ name }: Tool): VerifierdError {
  return new VerifierdError(
    `the tool ${quote(name)} cannot be signed, so it was not run: use a function tool or an MCP server`,
  );
}

function guard(tool: Tool): void {
  if (tool.type !== "function" || instrumented.has(tool)) {
    return;
  }
  instrumented.add(tool);
  // A copy of a tool, as in a namespace, already has the guardrails of the original.
  const isOthers = ({ name }: { name: string }): boolean => name !== GUARDRAIL;
  // These stand next to the tool, so that they see only the calls that run, and the results as they were.
  tool.inputGuardrails = [
    ...(tool.inputGuardrails ?? []).filter(isOthers),
    {
      type: "tool_input",
      name: GUARDRAIL,
      async run({ toolCall }) {
        const scope = scopes.getStore();
        await scope?.recording.call(scope, toolCall.callId, tool.name, toolCall.arguments);
        return ToolGuardrailFunctionOutputFactory.allow();
      },
    },
  ];
  tool.outputGuardrails = [
    {
      type: "tool_output",
      name: GUARDRAIL,
      async run({ toolCall, output }) {
        const scope = scopes.getStore();
        await scope?.recording.result(scope, toolCall.callId, output);
        return ToolGuardrailFunctionOutputFactory.allow();
      },
    },
    ...(tool.outputGuardrails ?? []).filter(isOthers),
  ];
}

/** A model may write arguments that are no JSON object, and its call is still signed. */
function parseArguments(text: string): object {
  try {
    const parsed = parseStrictly(text);
    return isObject(parsed) ? parsed : { input: text };
  } catch {
    return { input: text.toWellFormed() };
  }
}
