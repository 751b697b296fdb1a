// Calls the worker as an edge runtime would, and verifies its answer.
import assert from "node:assert/strict";

import { setting, verify } from "./consumer.js";
import type { Bundle } from "./turn.js";
import worker, { type Answer } from "./worker.js";

async function show(title: string, bundle: Bundle, output: string, want: string, salt?: string | null): Promise<void> {
  const outcome = await verify(bundle, output, salt);
  console.log(title.padEnd(20) + outcome);
  assert.equal(outcome, want);
}

const env = { DEPLOYER: "acme", SIGNING_KEY: setting("ACME_KEY") };
const response = await worker.fetch(new Request("https://tides.example/?port=横浜"), env);
const { bundle, output, output_salts } = (await response.json()) as Answer;
console.log(`${output}\n`);

await show("a changed answer", bundle, output.replace("04:31", "09:31"), "rejected: output_mismatch");
const upToResult = { chain: bundle.chain.slice(0, -1) };
await show("the tool's result", upToResult, "04:31", "rejected: expectation_failed", output_salts.at(-2));
await show("the answer", bundle, output, "accepted");
await show("the answer again", bundle, output, "rejected: nonce_replayed");
