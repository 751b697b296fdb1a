import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, readdirSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";

import { Verifier } from "verifierd";

import { collect, KEYS, startSidecar, temporaryDirectory } from "./services.js";

/** Runs the built modules without Node's compatibility layer. The worker can reach only the verifier. */
async function startWorker(t) {
  const directory = temporaryDirectory();
  cpSync(new URL("../dist", import.meta.url), directory, { recursive: true });
  const built = readdirSync(directory, { recursive: true }).filter((file) => file.endsWith(".js"));
  cpSync(new URL("worker.js", import.meta.url), join(directory, "worker.js"));
  cpSync(new URL(import.meta.resolve("canonicalize")), join(directory, "canonicalize"));
  const modules = ["worker.js", "canonicalize", ...built].map(
    (file) => `(name = "${file}", esModule = embed "${file}")`,
  );
  const settings = { KEY: KEYS.globex, URL: process.env.VERIFIERD_URL, TOKEN: process.env.VERIFIERD_TOKEN };
  const bindings = Object.entries(settings).map(([name, text]) => `(name = "${name}", text = ${JSON.stringify(text)})`);
  const config = join(directory, "config.capnp");
  writeFileSync(
    config,
    `using Workerd = import "/workerd/workerd.capnp";
    const config :Workerd.Config = (
      services = [
        (name = "main", worker = (compatibilityDate = "2025-01-01", globalOutbound = "verifier", modules = [${modules}], bindings = [${bindings}])),
        (name = "verifier", external = (address = "${new URL(settings.URL).host}", http = ())),
      ],
      sockets = [(name = "http", address = "127.0.0.1:0", http = (), service = "main")],
    );`,
  );
  const workerd = createRequire(import.meta.url)("workerd").default;
  const child = spawn(workerd, ["serve", config, "--control-fd=3"], {
    stdio: ["ignore", "inherit", "inherit", "pipe"],
  });
  t.after(() => child.kill("SIGKILL"));
  const [event] = await Promise.race([once(child.stdio[3], "data"), once(child, "exit")]);
  assert.ok(Buffer.isBuffer(event), "workerd did not start");
  return `http://127.0.0.1:${JSON.parse(event).port}`;
}

test("verifierd/edge runs on workerd", async (t) => {
  const url = await startWorker(t);
  const acme = await startSidecar("acme");
  t.after(acme.stop);
  const verifier = new Verifier();
  const post = (path, body) => fetch(url + path, { method: "POST", body: JSON.stringify(body) });

  const message = await acme.signer.turn("desk", "question", async (turn) => {
    const delegation = await turn.delegate("globex", "pricer", "chairs", { terms: { allowed_tools: ["price"] } });
    const reader = verifier.readStream(await post("/", { task: "chairs", delegation }), {
      expect: { deployers: ["acme", "globex"] },
    });
    assert.equal(Buffer.concat(await collect(reader)).toString(), "6,12 403 €");
    turn.join(reader.bundle, delegation);
    return turn.output({ total: 18 });
  });
  assert.equal(await (await post("/guarded", message)).text(), '{"total":18}');
  assert.equal((await post("/guarded", message)).status, 422);
});
