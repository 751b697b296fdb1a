// The tests run under examples/with-services.sh, which starts a verifier and pins two keys there.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

import { Signer } from "verifierd";
import { Signer as EdgeSigner } from "verifierd/edge";

export const KEYS = { acme: process.env.ACME_KEY, globex: process.env.GLOBEX_KEY };
assert.ok(KEYS.acme && KEYS.globex, 'run this with "make typescript"');

export const readShared = (path) => readFileSync(new URL(`../../../${path}`, import.meta.url), "utf8");
export const edgeSigner = (deployer) => new EdgeSigner({ deployer, key: KEYS[deployer] });
export const events = (bundle) => bundle.chain.map(({ payload }) => payload.event);

export function temporaryDirectory() {
  const directory = mkdtempSync(join(tmpdir(), "verifierd-"));
  process.on("exit", () => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

export async function startSidecar(deployer) {
  const key = join(temporaryDirectory(), "key");
  writeFileSync(key, KEYS[deployer], { mode: 0o600 });
  const token = crypto.randomUUID();
  let child;
  const sidecar = {
    token,
    url: "http://127.0.0.1:0",
    async start() {
      const flags = ["--key", key, "--deployer", deployer, "--listen", new URL(sidecar.url).host];
      const env = { ...process.env, ATTEST_TOKEN: token };
      child = spawn("attest", ["serve", ...flags], { env, stdio: ["ignore", "ignore", "pipe"] });
      const lines = createInterface({ input: child.stderr });
      sidecar.url = await new Promise((resolve, reject) => {
        let last = "";
        lines.on("close", () => reject(new Error(`the sidecar did not start: ${last}`)));
        lines.on("line", (line) => {
          last = line;
          const [, url] = /msg=listening.* url=(\S+)/.exec(line) ?? [];
          if (url) resolve(url);
        });
      });
      lines.close();
      child.stderr.resume();
    },
    async stop() {
      if (child.kill("SIGKILL")) await once(child, "exit");
    },
  };
  await sidecar.start();
  sidecar.signer = new Signer({ url: sidecar.url, token });
  return sidecar;
}

/** Serves `handle(request, body, response)` on a free port until the test ends, and returns the URL. */
export async function serve(t, handle) {
  const server = createServer(async (request, response) => {
    handle(request, Buffer.concat(await collect(request)), response);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** Calls a route of the verifier that the package has no method for. */
export async function callVerifier(path, request) {
  const response = await fetch(process.env.VERIFIERD_URL + path, {
    method: "POST",
    headers: { authorization: `Bearer ${process.env.VERIFIERD_TOKEN}` },
    body: JSON.stringify(request),
  });
  return response.json();
}

export async function collect(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}
