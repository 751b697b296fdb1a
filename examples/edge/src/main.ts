// Calls the worker as an edge runtime would, and verifies its answer. Run it through ../with-services.sh.
import assert from "node:assert/strict";

import { Rejected, type SignedMessage, Verifier } from "verifierd";

import worker from "./worker.js";

const env = { DEPLOYER: "acme", SIGNING_KEY: process.env.ACME_KEY ?? "" };
const response = await worker.fetch(new Request("https://tides.example/?port=横浜"), env);
const { bundle, output = "" } = (await response.json()) as SignedMessage;
console.log(`${output}\n`);

const verifier = new Verifier();

async function show(title: string, text: string, want: string): Promise<void> {
  let outcome = "accepted";
  try {
    await verifier.verify(bundle, text, { expect: { deployers: ["acme"] } });
  } catch (error) {
    if (!(error instanceof Rejected)) {
      throw error;
    }
    outcome = `rejected: ${error.reason}`;
  }
  console.log(title.padEnd(20) + outcome);
  assert.equal(outcome, want);
}

await show("a changed answer", output.replace("04:31", "09:31"), "rejected: output_mismatch");
await show("the answer", output, "accepted");
await show("the answer again", output, "rejected: nonce_replayed");
