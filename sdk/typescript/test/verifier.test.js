import assert from "node:assert/strict";
import { test } from "node:test";

import fc from "fast-check";
import { Verifier } from "verifierd";

import { canonical, parseStrictly } from "../dist/json.js";
import { edgeSigner, serve } from "./services.js";

const verifier = new Verifier();
const sign = (output) => edgeSigner("acme").turn("desk", "question", (turn) => turn.output(output));

test("an output is accepted once, and again only under its idempotency key", async () => {
  const { bundle } = await sign("answer");
  await assert.rejects(verifier.verify(bundle, "another"), {
    name: "Rejected",
    reason: "output_mismatch",
    position: 1,
  });
  await assert.rejects(verifier.verify(bundle, "answer", { expect: { deployer: "globex" } }), {
    reason: "expectation_failed",
  });
  const idempotencyKey = crypto.randomUUID();
  const first = await verifier.verify(bundle, "answer", { idempotencyKey });
  const second = await verifier.verify(bundle, Buffer.from("answer"), { idempotencyKey });
  assert.deepEqual([first.replayed, second.replayed, second.id], [false, true, first.id]);
  await assert.rejects(verifier.verify(bundle, "answer"), (error) => error.verdict.first_verdict_id === first.id);
});

test("small and large outputs can be retained", async () => {
  for (const output of [Buffer.from([0, 255]), Buffer.alloc(3 << 20, 0xfe)]) {
    const { bundle } = await sign(output);
    await assert.rejects(verifier.verify(bundle, output, { retain: true, expect: { deployer: "globex" } }), {
      name: "Rejected",
    });
    await verifier.verify(bundle, output, { retain: true });
  }
});

test("a demand that would be lost is an error", async () => {
  const { bundle } = await sign("answer");
  await assert.rejects(verifier.verify(bundle, "answer", { deployer: "globex" }), /unknown member "deployer"/);
  await assert.rejects(
    verifier.verify(bundle, "answer", { expect: { deployer: undefined } }),
    /expect.deployer is undefined/,
  );
  await assert.rejects(verifier.verify(bundle, "answer", { expect: { deplyer: "globex" } }), { status: 400 });
  assert.throws(() => verifier.require({ deployer: "globex" }, assert.fail), /unknown member/);
});

test("content that would share its bytes with other content is refused", async () => {
  const { bundle } = await sign({});
  const values = [
    new Map([[1, 2]]),
    Promise.resolve(1),
    new ArrayBuffer(1),
    new Error("x"),
    { a: new Set([1]) },
    [NaN],
    "\ud800",
    ["\ud800"],
    null,
    undefined,
  ];
  for (const value of values) {
    await assert.rejects(verifier.verify(bundle, value), /JSON form|surrogate|the content is/);
    await assert.rejects(sign(value), /JSON form|surrogate|the content is/);
  }
});

test("settings work as editors save them, and an error never quotes the token", async () => {
  const { VERIFIERD_URL: url, VERIFIERD_TOKEN: token } = process.env;
  await new Verifier({ url: ` ${url}/\r\n`, token: `\uFEFF"${token}"\r\n` }).verify((await sign("a")).bundle, "a");
  for (const bad of ["", "127.0.0.1:1", "ftp://127.0.0.1", "http://a:b@127.0.0.1", "http://127.0.0.1/?a"]) {
    assert.throws(() => new Verifier({ url: bad }), /VERIFIERD_URL must look like/);
  }
  assert.throws(() => new Verifier({ token: "se\ncret" }), {
    message: "the token option or VERIFIERD_TOKEN must be set, to one line of ASCII",
  });
});

test("a silent server meets the timeout or the signal", async (t) => {
  const { bundle } = await sign("a");
  const silent = await serve(t, () => {});
  await assert.rejects(
    new Verifier({ url: silent, attempts: 1, timeoutMs: 20 }).verify(bundle, "a"),
    /no answer within 20 ms/,
  );
  const controller = new AbortController();
  const url = await serve(t, () => controller.abort(new Error("given up")));
  await assert.rejects(new Verifier({ url }).verify(bundle, "a", { signal: controller.signal }), /given up/);
});

test("strict parsing takes all that JSON.stringify writes, and refuses a repeated member", () => {
  const property = fc.property(fc.jsonValue({ maxDepth: 6 }), fc.string(), (value, name) => {
    const text = JSON.stringify(value, null, 1);
    assert.equal(canonical(parseStrictly(text)), canonical(value));
    const member = `${JSON.stringify(name)}:${text}`;
    assert.throws(() => parseStrictly(`[{${member},${member}}]`), /is repeated/);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
  for (const text of ['{"a":1,"\\u0061":2}', "9007199254740993", "-1e999", "[".repeat(50) + "]".repeat(50)]) {
    assert.throws(() => parseStrictly(text), SyntaxError);
  }
});
