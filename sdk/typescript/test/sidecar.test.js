import assert from "node:assert/strict";
import { test } from "node:test";

import { Signer, Verifier } from "verifierd";

import { collect, serve, startSidecar } from "./services.js";

test("a turn and its stream outlast restarts of the sidecar", async (t) => {
  const sidecar = await startSidecar("acme");
  t.after(sidecar.stop);
  const restart = () => sidecar.stop().then(sidecar.start);
  async function* chunks() {
    yield "a";
    await restart();
    yield "b";
  }
  const signer = new Signer({ url: sidecar.url, token: sidecar.token, attempts: 12 });
  const body = await signer.turn("desk", "question", async (turn) => {
    await turn.run("restart", restart);
    await sidecar.stop();
    await Promise.all([turn.delegate("globex", "pricer", "task"), sidecar.start()]);
    return turn.stream(chunks(), { gatherMs: 0 });
  });
  assert.equal(Buffer.concat(await collect(new Verifier().readStream(body))).toString(), "ab");
});

test("a step sends an id and a digest, and a lost answer leaves no trace", async (t) => {
  const sidecar = await startSidecar("acme");
  t.after(sidecar.stop);
  const requests = [];
  const url = await serve(t, async ({ url, headers: { authorization } }, body, response) => {
    const answer = await (await fetch(sidecar.url + url, { method: "POST", headers: { authorization }, body })).text();
    if (requests.push(`${body}`) === 3) response.destroy();
    else response.end(answer);
  });
  const { bundle } = await new Signer({ url, token: sidecar.token }).turn("desk", "secret", async (turn) => {
    for (let i = 0; i < 20; i++) await turn.run("lookup", () => "secret");
    return turn.output("answer");
  });
  assert.equal(requests.length, bundle.chain.length + 1);
  assert.ok(requests.every((request) => request.length < 500 && !request.includes("secret")));
  await new Verifier().verify(bundle, "answer");
});

test("a wrong token, a redirect, a page and silence are errors", async (t) => {
  const sidecar = await startSidecar("acme");
  t.after(sidecar.stop);
  const begin = (url, options) =>
    new Signer({ url, token: "wrong", attempts: 1, ...options }).begin("desk", "question");
  await assert.rejects(begin(sidecar.url), { status: 401 });
  await assert.rejects(
    begin(await serve(t, (_, body, response) => response.writeHead(307, { location: "/sign" }).end())),
    { status: 307 },
  );
  await assert.rejects(begin(await serve(t, (_, body, response) => response.end("{}"))), /not the answer/);
  await assert.rejects(begin(await serve(t, () => {}), { timeoutMs: 20 }), /no answer within/);
});
