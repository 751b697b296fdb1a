import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { test } from "node:test";

import { Verifier } from "verifierd";

import { collect, edgeSigner, serve } from "./services.js";

const signer = edgeSigner("acme");
const sign = (output, options) => signer.turn("desk", "question", (turn) => turn.output(output, options));
const signRequest = (output, request) => sign(output, { attributes: { "verifierd.http_request": request } });

function protect(policy = {}, verifier = new Verifier()) {
  const seen = [];
  const handler = verifier.require(policy, async (request, { verdict }, env) => {
    assert.equal(request.headers.get("idempotency-key"), verdict.id);
    seen.push([await request.text(), request.headers.get("content-type"), env]);
    return new Response("done");
  });
  const post = (message, target = "/", method = "POST") => {
    const body = typeof message === "string" ? message : JSON.stringify(message);
    return handler(new Request(`http://127.0.0.1${target}`, { method, body }), "env");
  };
  return { seen, post, status: async (...args) => (await post(...args)).status };
}

test("the handler gets the signed bytes, once", async () => {
  const { seen, status } = protect();
  for (const message of [await sign("é"), await sign(Buffer.from("bytes")), await sign({ b: 1.0, a: [] })]) {
    assert.deepEqual(
      [await status(`\uFEFF${JSON.stringify(message, null, 2)}\r\n`), await status(message)],
      [200, 422],
    );
  }
  assert.deepEqual(
    seen,
    ["é", "bytes", '{"a":[],"b":1}'].map((body) => [body, "application/octet-stream", "env"]),
  );
});

test("a rejection does not reveal what was expected", async () => {
  const { seen, post } = protect({ expect: { deployer: "globex" } });
  const response = await post(await sign("a"));
  assert.equal(response.headers.get("content-type"), "application/problem+json");
  assert.match((await response.json()).detail, /^rejected: expectation_failed \(verdict [\w-]+\)$/);
  assert.deepEqual(seen, []);
});

test("a bad message is refused, and not spent", async () => {
  const { seen, status } = protect({ maxBytes: 8000 });
  const good = await sign("a");
  const { bundle } = good;
  const [line] = await signer.turn("desk", "q", (turn) => collect(turn.stream(["a", "b"], { gatherMs: 0 })));
  const bad = [
    "",
    "[]",
    { output: "a" },
    { bundle },
    { bundle: { chain: [] }, output: "a" },
    { ...good, bundle: { ...bundle, other: 1 } },
    { ...good, bundle: { ...bundle, auxiliary_chains: [[]] } },
    { ...good, bundle: { chain: [{ payload: { deployer: "\ud800" } }] } },
    { bundle, output: 1 },
    { bundle, output: "\ud800" },
    { bundle, output_base64: "YQ" },
    { bundle, output_json: null },
    { ...good, output_base64: "YQ==" },
    { ...good, output_salt: "x" },
    { ...good, expect: {} },
    JSON.stringify(good).replace("{", '{"output":"b",'),
    Buffer.from(line).toString(),
  ];
  for (const [index, message] of bad.entries()) assert.equal(await status(message), 400, `message ${index}`);
  assert.equal(await status(JSON.stringify(good).padEnd(8001)), 413);
  assert.deepEqual(seen, []);
  assert.equal(await status(good), 200);
});

test("a signed request is admitted only at its method and target", async () => {
  const hash = (...parts) => createHash("sha256").update(Buffer.concat(parts)).digest();
  const target = "/refunds?notify=1";
  const salt = randomBytes(32);
  const request = { method: "POST", content_type: "text/csv" };
  const target_hash = hash(salt, hash(Buffer.from(target))).toString("hex");
  const concealed = await signRequest(Buffer.concat([salt, Buffer.from("a")]), { ...request, target_hash });
  for (const message of [await signRequest("a", { ...request, target }), concealed]) {
    const { seen, status } = protect();
    assert.equal(await status(message, "/refunds"), 403);
    assert.equal(await status(message, target, "PUT"), 403);
    assert.equal(await status(message, target), 200);
    assert.deepEqual(seen, [["a", "text/csv", "env"]]);
  }
  for (const malformed of [null, request, { ...request, target, host: "a" }]) {
    assert.equal(await protect().status(await signRequest("a", malformed), target), 400);
  }
});

test("every attempt at one operation has the key that its producer signed", async () => {
  const handler = new Verifier().require({}, (request) => new Response(request.headers.get("idempotency-key")));
  for (let attempt = 0; attempt < 2; attempt++) {
    const body = JSON.stringify(await signRequest("a", { method: "POST", target: "/", idempotency_key: "order 7" }));
    const response = await handler(
      new Request("http://127.0.0.1/", { method: "POST", body, headers: { "idempotency-key": "chosen" } }),
    );
    assert.equal(await response.text(), createHash("sha256").update("acme\norder 7").digest("hex"));
  }
});

test("without a verdict, the handler does not run", async (t) => {
  const logged = t.mock.method(console, "error", () => {});
  const url = await serve(t, (request, body, response) => response.end("<html>"));
  const { seen, post } = protect({}, new Verifier({ url }));
  const response = await post(await sign("a"));
  assert.deepEqual(
    [response.status, response.headers.get("retry-after"), seen, logged.mock.callCount()],
    [503, "1", [], 1],
  );
});
