// Observes how a tool of the OpenAI Agents SDK ended. The SDK turns a failure into text for the
// model, and shows that text to guardrails as if it were the result.
import { AsyncLocalStorage } from "node:async_hooks";

import {
  type FunctionTool,
  getCurrentSpan,
  getCurrentTrace,
  getGlobalTraceProvider,
  type MCPServer,
  NoopTrace,
  type Span,
  type SpanData,
  ToolTimeoutError,
  withTraceContext,
} from "@openai/agents";

/** One call of a tool. It has succeeded only if it was seen to return, and was not seen to fail. */
export interface Outcome {
  hasReturned: boolean;
  hasFailed: boolean;
}

const running = new AsyncLocalStorage<Outcome>();
const watchedServers = new WeakSet<MCPServer>();

/**
 * Watches the invocation that the SDK makes right after it announces a call, and runs it through
 * `enter`. The wrapper cannot stay, because the SDK finds a tool's parser by its original `invoke`.
 */
export function watchNextInvocation(tool: FunctionTool, outcome: Outcome, enter: <T>(work: () => T) => T): void {
  const { invoke } = tool;
  const restore = (): void => {
    if (tool.invoke === watched) {
      tool.invoke = invoke;
    }
  };
  const watched: typeof invoke = async (context, input, details) => {
    restore();
    const traced = { trace: getCurrentTrace() ?? new NoopTrace(), span: watchedSpan(outcome) };
    const output: unknown = await withTraceContext(traced, () =>
      running.run(outcome, () => enter(() => invoke.call(tool, context, input, details))),
    );
    outcome.hasReturned = !(details?.signal?.reason instanceof ToolTimeoutError);
    return output;
  };
  tool.invoke = watched;
  queueMicrotask(restore);
}

/** The SDK reports a failure to the current span even when tracing is off, so this supplies one that listens. */
function watchedSpan(outcome: Outcome): Span<SpanData> {
  const span: Span<SpanData> =
    (getCurrentSpan() as Span<SpanData> | null) ??
    getGlobalTraceProvider().createSpan({ data: { type: "custom", name: "", data: {} }, disabled: true });
  const setError: Span<SpanData>["setError"] = (error) => {
    outcome.hasFailed = true;
    span.setError(error);
  };
  return new Proxy(span, {
    get(_, name) {
      const member: unknown = Reflect.get(span, name);
      return name === "setError" ? setError : typeof member === "function" ? (member.bind(span) as unknown) : member;
    },
    set: (_, name, value) => Reflect.set(span, name, value),
  });
}

/** Notes an MCP result's `isError`, which the SDK drops. */
export function watchServer(server: MCPServer): void {
  if (watchedServers.has(server)) {
    return;
  }
  watchedServers.add(server);
  server.callTool = noteErrors(server.callTool.bind(server));
  if (server.callToolResult) {
    server.callToolResult = noteErrors(server.callToolResult.bind(server));
  }
}

function noteErrors<Args extends unknown[], Result extends object>(
  call: (...args: Args) => Promise<Result>,
): (...args: Args) => Promise<Result> {
  return async (...args) => {
    const result = await call(...args);
    const outcome = running.getStore();
    if (outcome && "isError" in result && result.isError === true) {
      outcome.hasFailed = true;
    }
    return result;
  };
}
