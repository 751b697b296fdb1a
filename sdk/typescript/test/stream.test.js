import assert from "node:assert/strict";
import { test } from "node:test";

import fc from "fast-check";
import { receiptId, Verifier } from "verifierd";

import { gatherSegments } from "../dist/segments.js";
import { collect, edgeSigner, serve } from "./services.js";

const verifier = new Verifier();
const signer = edgeSigner("acme");
const text = (bytes) => new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
const signLines = async () =>
  (await signer.turn("desk", "q", (turn) => collect(turn.stream(["a", "b"], { gatherMs: 0 })))).map(text);

/** Returns what a reader released, and the error that stopped it. */
async function read(source, policy) {
  let released = "";
  try {
    const chunks = typeof source === "string" ? [Buffer.from(source)] : source;
    for await (const bytes of verifier.readStream(chunks, policy)) released += text(bytes);
  } catch (error) {
    return [released, error.reason ?? `${error.name}: ${error.message}`];
  }
  return [released];
}

test("a stream is read however it is divided or saved", async () => {
  const saved = `\uFEFF${(await signLines()).join("\n").replaceAll("\n", "\r\n").trimEnd()}`;
  assert.deepEqual(await read([...Buffer.from(saved)].map((byte) => Uint8Array.of(byte))), ["ab"]);
});

test("a cut stream is never taken for a whole one", async () => {
  const truncated = "Truncated: the stream ended before its final segment";
  assert.deepEqual(await read(""), ["", truncated]);
  assert.deepEqual(await read((await signLines()).slice(0, 2).join("")), ["ab", truncated]);
  assert.deepEqual(await read((await signLines()).join("").slice(0, -20)), ["ab", truncated]);
  async function* failing() {
    yield "a";
    throw new Error("the model failed");
  }
  const body = await signer.turn("desk", "q", (turn) => turn.stream(failing(), { gatherMs: 0 }));
  assert.deepEqual(await read(new Response(body)), ["a", truncated]);
});

test("only accepted segments of one session are released", async () => {
  let lines = await signLines();
  assert.deepEqual(await read(lines.join("").replace('"Yg=="', '"Yw=="')), ["a", "output_mismatch"]);
  lines = await signLines();
  assert.deepEqual(await read(lines[0] + lines[2]), [
    "a",
    "VerifierdError: segment 1: another segment arrived instead",
  ]);
  assert.deepEqual(await read((await signLines())[0] + lines[1]), [
    "a",
    "VerifierdError: segment 1: it belongs to another stream",
  ]);
  assert.match((await read(lines[1]))[1], /first line needs the whole bundle/);
  assert.match(
    (await read(JSON.stringify(await signer.turn("desk", "q", (turn) => turn.output("a")))))[1],
    /not a segment/,
  );
  assert.deepEqual(await read((await signLines()).join(""), { expect: { deployer: "globex" } }), [
    "",
    "expectation_failed",
  ]);
  assert.match((await read(lines[0], { maxBytes: 100 }))[1], /at most 100 bytes/);
  assert.match((await read(new Response("", { status: 500 })))[1], /status 500/);
});

test("later segments name their ancestors, and are sent whole if the verifier does not know those", async (t) => {
  const requests = [];
  const url = await serve(t, async ({ headers: { authorization } }, body, response) => {
    const request = JSON.parse(body);
    if (requests.push(request) === 3) request.ancestors.verdict_id = crypto.randomUUID();
    const answer = await fetch(`${process.env.VERIFIERD_URL}/verify`, {
      method: "POST",
      headers: { authorization },
      body: JSON.stringify(request),
    });
    response.writeHead(answer.status).end(await answer.text());
  });
  const { bundle: branch } = await edgeSigner("globex").turn("pricer", "q", (turn) => turn.output("a"));
  const body = await signer.turn("desk", "q", { joins: [branch] }, (turn) =>
    turn.stream(["a", "b", "c"], { gatherMs: 0 }),
  );
  const reader = new Verifier({ url }).readStream(body);
  assert.equal(text(Buffer.concat(await collect(reader))), "abc");
  assert.deepEqual(
    requests.map(({ bundle }) => bundle.chain.length),
    [2, 1, 1, 2, 1],
  );
  assert.equal(requests[3].idempotency_key, requests[2].idempotency_key);
  assert.deepEqual(
    reader.verdict.chain.map((link) => link.receipt_id),
    await Promise.all(reader.bundle.chain.map(receiptId)),
  );
  assert.deepEqual(reader.verdict.joined_deployers, ["globex"]);
});

test("no character is split, wherever the chunks are cut", async () => {
  const property = fc.asyncProperty(
    fc.string({ unit: "binary" }),
    fc.integer({ min: 1, max: 5 }),
    fc.boolean(),
    async (whole, size, asBytes) => {
      const source = asBytes ? Buffer.from(whole) : whole;
      const chunks = Array.from({ length: source.length / size + 1 }, (_, i) => source.slice(i * size, (i + 1) * size));
      const segments = await collect(gatherSegments(chunks, 0));
      assert.equal(segments.map(({ content }) => text(content)).join(""), whole);
      assert.equal(
        segments.findIndex(({ final }) => final),
        segments.length - 1,
      );
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 300 });
  const large = await collect(gatherSegments(["€".repeat(400_000)], 0));
  assert.deepEqual(
    large.map(({ content }) => text(content).length),
    [349_525, 50_475, 0],
  );
});

test("small chunks share a segment, which is sent even if the source pauses", async () => {
  assert.equal((await collect(gatherSegments(Array(100).fill("word"), 60_000))).length, 1);
  let resume;
  async function* pausing() {
    yield "a";
    await new Promise((resolve) => (resume = resolve));
    yield "b";
  }
  const segments = gatherSegments(pausing(), 1);
  assert.equal(text((await segments.next()).value.content), "a");
  resume();
  assert.equal((await collect(segments)).map(({ content }) => text(content)).join(""), "b");
});

test("a reader that gives up closes the source", async () => {
  let close;
  const closed = new Promise((resolve) => (close = resolve));
  function* endless() {
    try {
      for (;;) yield "a";
    } finally {
      close();
    }
  }
  const reader = (await signer.turn("desk", "q", (turn) => turn.stream(endless(), { gatherMs: 0 }))).getReader();
  await reader.read();
  await reader.cancel();
  await closed;
});
