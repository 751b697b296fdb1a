// Runs against a real verifier: see ../../with-services.sh.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";

import { setting, verify } from "./consumer.js";
import { type Bundle, importSigner, type JsonObject, type Tool, Turn } from "./turn.js";
import worker, { type Answer } from "./worker.js";

const env = { DEPLOYER: "acme", SIGNING_KEY: setting("ACME_KEY") };

const begin = async (pem = env.SIGNING_KEY): Promise<Turn> =>
  Turn.begin(await importSigner("acme", pem), "agent", new Uint8Array());
const tool = (run: () => Promise<string>): Tool<JsonObject> => ({
  name: "t",
  version: "1",
  policy: { id: "any", version: "1" },
  run,
});
const events = (bundle: Bundle): JsonObject[] => bundle.chain.map(({ payload }) => payload.event as JsonObject);
const ask = (port: string): Promise<Response> => worker.fetch(new Request(`https://tides.example/?port=${port}`), env);

await test("the salt proves the arguments, which the bundle hides", async () => {
  const { bundle, arguments_salts } = (await (await ask("横浜")).json()) as Answer;
  const [salt = ""] = Object.values(arguments_salts);
  const hash = createHash("sha256").update(salt, "hex").update('{"above_metres":0.30000000000000004,"port":"横浜"}');
  assert.equal(events(bundle)[1]?.arguments_hash, hash.digest("hex"));
  assert.doesNotMatch(JSON.stringify(bundle), new RegExp(`横浜|${salt}`));
});

await test("the salts prove the input and the result, which the bundle hides", async () => {
  const { bundle, output, output_salts } = (await (await ask("横浜")).json()) as Answer;
  for (const secret of ["横浜", "04:31"].map((text) => createHash("sha256").update(text).digest("hex"))) {
    assert.ok(!JSON.stringify(bundle).includes(secret));
  }
  assert.deepEqual(
    output_salts.map((salt) => (salt === null ? "plain" : JSON.stringify(bundle).includes(salt) ? "leaked" : "salted")),
    ["salted", "plain", "salted", "plain"],
  );
  const inspect = async (result: string): Promise<unknown> => {
    const outputs_hex = ["横浜", "", result, output].map((text) => Buffer.from(text).toString("hex"));
    const response = await fetch(`${setting("VERIFIERD_URL")}/inspect`, {
      method: "POST",
      headers: { Authorization: `Bearer ${setting("VERIFIERD_TOKEN")}` },
      body: JSON.stringify({ bundle, outputs_hex, output_salts }),
    });
    return ((await response.json()) as { valid: unknown }).valid;
  };
  assert.equal(await inspect("04:31"), true);
  assert.equal(await inspect("09:31"), false);
});

await test("an unknown port gets no receipt", async () => {
  assert.equal((await ask("Atlantis")).status, 400);
});

await test("overlapping calls make one chain, and a failed one is on record", async () => {
  const turn = await begin();
  const good = tool(() => Promise.resolve("ok"));
  const bad = tool(() => Promise.reject(new Error("down")));
  const settled = await Promise.allSettled([good, bad, good].map((each) => turn.call(each, {})));
  assert.deepEqual(
    settled.map(({ status }) => status),
    ["fulfilled", "rejected", "fulfilled"],
  );
  const bundle = await turn.close("done");
  assert.deepEqual(
    events(bundle)
      .flatMap(({ status }) => status ?? [])
      .sort(),
    [200, 200, 500],
  );
  assert.equal(await verify(bundle, "done"), "accepted");
});

await test("a key saved on Windows signs the same", async () => {
  const turn = await begin("\uFEFF" + env.SIGNING_KEY.replaceAll("\n", "\r\n"));
  assert.equal(await verify(await turn.close("done"), "done"), "accepted");
});

await test("what has no canonical form is not signed", async () => {
  for (const value of [NaN, Infinity, "\uD800"]) {
    await assert.rejects((await begin()).close("done", { value }));
  }
});
