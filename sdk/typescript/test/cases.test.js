import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { test } from "node:test";

import { Refused, Rejected, Signer, Verifier, VerifierdError } from "verifierd";

import { readShared, serve } from "./services.js";

const { cases, bodies, bundles } = JSON.parse(readShared("client/testdata/verify-cases.json"));

function give({ status, headers, json, text = "", fault }, response) {
  const body = Buffer.from(json ? JSON.stringify(bodies[json]) : text);
  if (fault === "drop") {
    response.destroy();
    return;
  }
  response.writeHead(status, { ...headers, "content-length": body.length });
  if (fault === "cut") {
    response.write(body.subarray(0, body.length / 2), () => response.destroy());
  } else {
    response.end(body);
  }
}

function outcomeOf(error) {
  assert.ok(error instanceof VerifierdError, error);
  if (error instanceof Rejected) return { outcome: "rejected", reason: error.reason, position: error.position };
  if (error instanceof Refused) return { outcome: "refused", status: error.status };
  return { outcome: "unknown" };
}

test("the cases that all clients share", { concurrency: 8 }, async (t) => {
  assert.ok(cases.length > 0);
  const run = async (t, { bundle, attempts, answers, want }) => {
    const seen = [];
    const url = await serve(t, (request, body, response) => {
      seen.push([request.method, request.url, request.headers.authorization, JSON.parse(body).idempotency_key]);
      give(answers[seen.length - 1], response);
    });
    const got = await new Verifier({ url, token: "secret", attempts })
      .verify(bundles[bundle], "x")
      .then(({ replayed }) => ({ outcome: "accepted", ...(replayed && { repeated: true }) }), outcomeOf);
    assert.deepEqual({ ...got, requests: seen.length }, want);
    assert.ok(seen[0][3]);
    for (const request of seen) assert.deepEqual(request, ["POST", "/verify", "Bearer secret", seen[0][3]]);
  };
  await Promise.all(cases.map((each) => t.test(each.name, (t) => run(t, each))));
});

test("an untrusted certificate, or a server without TLS, is not retried", async (t) => {
  const command = "req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout -";
  const pem = execFileSync("openssl", command.split(" "), { stdio: "pipe" });
  for (const server of [https.createServer({ key: pem, cert: pem }), http.createServer()]) {
    let connections = 0;
    server.on("connection", () => connections++);
    await once(server.listen(0, "127.0.0.1"), "listening");
    t.after(() => server.close().closeAllConnections());
    const options = { url: `https://127.0.0.1:${server.address().port}`, token: "token", attempts: 3 };
    await assert.rejects(new Verifier(options).verify(bundles.root, "x"), /no answer/);
    await assert.rejects(new Signer(options).begin("desk", "x"), /no answer/);
    assert.equal(connections, 2);
  }
});
