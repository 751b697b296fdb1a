import assert from "node:assert/strict";
import { after, test } from "node:test";

import * as agents from "@openai/agents";
import { assistantMessage, functionCall, ScriptedModel } from "@openai/agents/testing";
import { Verifier } from "verifierd";
import { currentTurn, run as signedRun } from "verifierd/openai-agents";
import { z } from "zod";

import { edgeSigner, events, startSidecar } from "./services.js";

const { Agent, Runner, RunState } = agents;
agents.setTraceProcessors([]); // The default one exports traces to OpenAI.

const sidecar = await startSidecar("acme");
after(sidecar.stop);
const verifier = new Verifier();

const run = (agent, input, options) => signedRun(agent, input, { signer: sidecar.signer, ...options });
const call = (name, args = {}) => functionCall(name, args, { callId: crypto.randomUUID() });
const say = (text) => [assistantMessage(text)];
const tool = (name, execute, options) =>
  agents.tool({ name, description: name, parameters: z.object({}), execute, ...options });
const agentOf = (name, script, options) => new Agent({ name, model: new ScriptedModel(script), ...options });
const outline = ({ chain }) =>
  chain.map(({ payload: { system_id, event } }) => `${system_id} ${event.tool?.name ?? event.status ?? event.type}`);
const fail = () => Promise.reject(new Error("down"));

test("tool calls and a handoff make one chain, which ends in the agent that answered", async () => {
  const lookup = tool("lookup", ({ id }) => ({ id, last: events(currentTurn().bundle).at(-1).type }), {
    parameters: z.object({ id: z.number() }),
  });
  const billing = agentOf("billing", [[call("lookup", { id: 2 })], say('{"refund": 12}')], {
    tools: [lookup],
    outputType: z.object({ refund: z.number() }),
  });
  const desk = agentOf("desk", [[call("lookup", { id: 1 })], [call("transfer_to_billing")]], {
    tools: [lookup],
    handoffs: [billing],
  });
  const { result, message } = await run(desk, "refund me", { turn: { context: { tenant_id: "t1" } } });

  assert.equal(result.lastAgent, billing);
  assert.match(JSON.stringify(desk.model.lastCall.request.input), /last.{5}tool_call/);
  const turnOf = (name) => ["input", "lookup", 200, "output"].map((step) => `${name} ${step}`);
  assert.deepEqual(outline(message.bundle), [...turnOf("desk"), ...turnOf("billing")]);
  assert.deepEqual(message.output_json, { refund: 12 });
  await verifier.verify(message.bundle, result.finalOutput, { expect: { system_id: "billing", tenant_id: "t1" } });
});

test("failures are on record, although the SDK hides them from the caller", async () => {
  const statuses = async (failing, args, runner) => {
    const { message } = await run(agentOf("desk", [[call("t", args)], say("sorry")], { tools: [failing] }), "q", {
      runner,
    });
    await verifier.verify(message.bundle, "sorry");
    return events(message.bundle).flatMap(({ status }) => status ?? []);
  };
  const untraced = new Runner({ tracingDisabled: true });
  assert.deepEqual(await statuses(tool("t", fail), {}, untraced), [500]);
  assert.deepEqual(await statuses(tool("t", assert.fail), "not JSON", untraced), []); // The SDK does not run this call.
  assert.deepEqual(
    await statuses(
      tool("t", () => new Promise(() => {}), { timeoutMs: 5 }),
      {},
      untraced,
    ),
    [500],
  );
  const excuse = () => "try later";
  const untilAborted = (_, __, { signal }) => new Promise((resolve) => signal.addEventListener("abort", resolve));
  for (const [isOff, runner] of [[false], [false, untraced], [true]]) {
    agents.setTracingDisabled(isOff);
    assert.deepEqual(await statuses(tool("t", fail, { errorFunction: excuse }), {}, runner), [500]);
    const slow = tool("t", untilAborted, { timeoutMs: 5, timeoutErrorFunction: excuse });
    assert.deepEqual(await statuses(slow, {}, runner), [500]);
    const quoting = tool("t", () => "An error occurred while running the tool.");
    assert.deepEqual(await statuses(quoting, {}, runner), [200]);
  }
  agents.setTracingDisabled(false);
  await assert.rejects(
    run(agentOf("desk", [[call("t")]], { tools: [tool("t", fail, { errorFunction: null })] }), "q"),
    /down/,
  );
});

test("the tools of an MCP server are signed", async () => {
  const server = {
    name: "catalogue",
    listTools: async () => [{ name: "find", inputSchema: { type: "object", properties: {} } }],
    callTool: async () => [{ type: "text", text: "found" }],
  };
  const { message } = await run(agentOf("desk", [[call("find")], say("done")], { mcpServers: [server] }), "q");
  assert.deepEqual(outline(message.bundle), ["desk input", "desk find", "desk 200", "desk output"]);
  await verifier.verify(message.bundle, "done");

  const failing = { ...server, callTool: async () => Object.assign([{ type: "text", text: "no" }], { isError: true }) };
  const { bundle } = await run(agentOf("desk", [[call("find")], say("done")], { mcpServers: [failing] }), "q");
  assert.equal(outline(bundle)[2], "desk 500");
});

test("the calls of an agent inside a tool are in the chain", async () => {
  const sameId = (name, args = {}) => functionCall(name, args, { callId: "call_0" });
  const helper = () => {
    const tools = [tool("pay", fail, { errorFunction: () => "no" })];
    const payer = agentOf("payer", [[call("pay")], say("help")], { tools });
    const script = [[sameId("look")], [call("transfer_to_payer")]];
    return agentOf("helper", script, { tools: [tool("look", () => 1)], handoffs: [payer] });
  };
  for (const runner of [new Runner(), new Runner({ tracingDisabled: true })]) {
    const byHand = tool("ask", async () => (await runner.run(helper(), "q")).finalOutput);
    for (const [ask, args] of [
      [helper().asTool({ toolName: "ask", toolDescription: "asks" }), { input: "q" }],
      [byHand, {}],
    ]) {
      const { bundle } = await run(agentOf("desk", [[sameId("ask", args)], say("done")], { tools: [ask] }), "q", {
        runner,
      });
      assert.deepEqual(
        outline(bundle),
        ["input", "ask", "look", 200, "pay", 500, 200, "output"].map((step) => `desk ${step}`),
      );
      await verifier.verify(bundle, "done");
    }
  }
});

test("parallel calls of one tool each have their own status", async () => {
  const parameters = z.object({ ok: z.boolean() });
  const tools = [tool("t", ({ ok }) => ok || fail(), { parameters, errorFunction: () => "no" })];
  const script = [[true, false, true].map((ok) => call("t", { ok })), say("done")];
  const { bundle } = await run(agentOf("desk", script, { tools }), "q", {
    runner: new Runner({ tracingDisabled: true }),
  });
  const statusOf = (id) => events(bundle).find((event) => event.status && event.call_id === id).status;
  assert.deepEqual(
    events(bundle).flatMap((event) => (event.tool ? statusOf(event.call_id) : [])),
    [200, 500, 200],
  );
});

test("runs that share an agent stay apart, and an unsigned run is left alone", async () => {
  const respond = ({ request }) => (request.input.length > 1 ? say("done") : [call("t"), call("t")]);
  const desk = agentOf("desk", Array(12).fill({ type: "responder", respond }), { tools: [tool("t", () => "ok")] });
  const [plain, ...signed] = await Promise.all([
    agents.run(desk, "q"),
    ...Array.from({ length: 5 }, () => run(desk, "q")),
  ]);
  assert.equal(plain.finalOutput, "done");
  for (const { message } of signed) assert.equal((await verifier.verify(message.bundle, "done")).chain.length, 6);
});

test("a tool does not run if the terms forbid it, or if its call cannot be signed", async () => {
  let ran = false;
  const act = () => (ran = true);
  const delegation = await edgeSigner("globex").turn("buyer", "q", (turn) =>
    turn.delegate("acme", "desk", "task", { terms: { allowed_tools: [] } }),
  );
  await assert.rejects(
    run(agentOf("desk", [[call("pay")]], { tools: [tool("pay", act)] }), "task", { turn: { delegation } }),
    /terms.allowed_tools/,
  );
  const shellCall = { type: "shell_call", callId: "1", status: "completed", action: { commands: ["true"] } };
  await assert.rejects(
    run(agentOf("desk", [[shellCall]], { tools: [agents.shellTool({ shell: { run: act } })] }), "q"),
    /cannot be signed/,
  );
  assert.equal(ran, false);
});

test("a run pauses for an approval, and resumes from what was stored", async () => {
  const build = (script) =>
    agentOf("desk", script, { tools: [tool("lookup", () => 1), tool("pay", () => "paid", { needsApproval: true })] });
  const paused = await run(build([[call("lookup")], [call("pay")]]), "q");
  assert.equal(paused.message, undefined);

  const desk = build([say("done")]);
  const state = await RunState.fromString(desk, paused.result.state.toString());
  state.approve(state.getInterruptions()[0]);
  await assert.rejects(run(desk, state), /as resume/);
  const { message } = await run(desk, state, { resume: paused.bundle });
  assert.deepEqual(
    outline(message.bundle),
    ["input", "lookup", 200, "pay", 200, "output"].map((step) => `desk ${step}`),
  );
  await verifier.verify(message.bundle, "done");
});

test("a hosted call is signed afterwards", async () => {
  const helper = agentOf("helper", [say("help")]).asTool({ toolName: "helper", toolDescription: "helps" });
  const search = { type: "hosted_tool_call", name: "web_search_call", status: "completed" };
  const tools = [helper, agents.webSearchTool()];
  const { message } = await run(
    agentOf("desk", [[call("helper", { input: "x" })], [search, ...say("done")]], { tools }),
    "q",
  );
  assert.deepEqual(
    outline(message.bundle),
    ["input", "helper", 200, "web_search_call", 200, "output"].map((step) => `desk ${step}`),
  );
  await verifier.verify(message.bundle, "done");
  await assert.rejects(
    run(agentOf("desk", [], { tools, handoffs: [agentOf("next", [])] }), "q"),
    /hosted tools and handoffs/,
  );
});

test("a run that is resumed with an earlier pause's bundle is not signed", async () => {
  const tools = [tool("pay", () => "paid", { needsApproval: true })];
  const desk = agentOf("desk", [[call("pay")], [call("pay")], say("done")], { tools });
  const resume = async ({ result }, bundle) => {
    const state = await RunState.fromString(desk, result.state.toString());
    state.approve(state.getInterruptions()[0]);
    return run(desk, state, { resume: bundle });
  };
  const first = await run(desk, "q");
  await assert.rejects(resume(await resume(first, first.bundle), first.bundle), /latest pause/);
});
