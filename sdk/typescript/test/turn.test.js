// One suite for both signers, so that the edge signer does what the Go signer does.
import assert from "node:assert/strict";
import { createHash, createHmac } from "node:crypto";
import { after, describe, test } from "node:test";

import fc from "fast-check";
import { receiptId, Verifier } from "verifierd";

import { callVerifier, collect, edgeSigner, events, startSidecar } from "./services.js";

const verifier = new Verifier();
const sidecars = { acme: await startSidecar("acme"), globex: await startSidecar("globex") };
after(() => Promise.all(Object.values(sidecars).map((sidecar) => sidecar.stop())));
const SIGNERS = { sidecar: (deployer) => sidecars[deployer].signer, edge: edgeSigner };

const DENY = { id: "p", version: "1", decision: "deny" };
const sha256 = (salt, text) => createHash("sha256").update(salt).update(text).digest("hex");
const refused = (status, message = /./) => ({ name: "Refused", status, message });
const answer = (signer, options = {}) => signer.turn("desk", "question", options, (turn) => turn.output("answer"));

for (const [kind, signerOf] of Object.entries(SIGNERS)) {
  describe(`the ${kind} signer`, () => {
    const acme = signerOf("acme");

    test("overlapping calls make one chain, and a failed one is on record", async () => {
      const { bundle } = await acme.turn("desk", "question", async (turn) => {
        const tools = Array.from({ length: 20 }, (_, i) => async () => (i % 5 ? i : Promise.reject(new Error("down"))));
        const settled = await Promise.allSettled(tools.map((tool) => turn.run("lookup", tool)));
        assert.deepEqual(
          settled.map(({ value, reason }) => value ?? reason.message),
          tools.map((_, i) => (i % 5 ? i : "down")),
        );
        await turn.run("void", () => {});
        await assert.rejects(
          turn.run("unsignable", () => new Map()),
          /no JSON form/,
        );
        await assert.rejects(turn.run("pay", assert.fail, {}, { policy: DENY }), /denied/);
        return turn.output("answer");
      });
      assert.equal(events(bundle).filter(({ status }) => status === 500).length, 5);
      assert.equal(events(bundle).at(-1).tool_calls, 23);
      await verifier.verify(bundle, "answer");
    });

    test("the salts prove the input, the arguments and the result, which the bundle hides", async () => {
      const args = { port: "横浜", metres: 0.1 + 0.2 };
      const turn = await acme.begin("desk", "question");
      await turn.run("tides", () => "04:31", args);
      const call = await turn.call("tides", args, { clear: ["metres"], policy: DENY });
      const { bundle } = await turn.output("answer");
      const salts = (await Promise.all(bundle.chain.map(receiptId))).map((id) => turn.salts[id]);
      assert.doesNotMatch(
        JSON.stringify(bundle),
        new RegExp(["横浜", sha256("", "question"), sha256("", "04:31"), ...Object.values(turn.salts)].join("|")),
      );
      assert.equal(
        events(bundle)[1].arguments_hash,
        sha256(Buffer.from(salts[1], "hex"), '{"metres":0.30000000000000004,"port":"横浜"}'),
      );
      const portSalt = createHmac("sha256", Buffer.from(call.argumentsSalt, "hex")).update("port").digest();
      assert.deepEqual(events(bundle)[3].arguments, {
        metres: args.metres,
        port: { salted_sha256: sha256(portSalt, '{"port":"横浜"}') },
      });
      const inspect = async (result) => {
        const outputs_hex = ["question", "", result, "", "answer"].map((text) => Buffer.from(text).toString("hex"));
        return (
          await callVerifier("/inspect", { bundle, outputs_hex, output_salts: [salts[0], null, salts[2], null, null] })
        ).valid;
      };
      assert.deepEqual([await inspect("04:31"), await inspect("09:31")], [true, false]);
    });

    test("any JSON has the canonical form that the verifier gives it", async () => {
      const awkward = {
        numbers: [1e-7, 1e21, 2 ** 68, -0, 5e-324],
        "\uFB33": 1,
        "🌊": "\u2028 \u007F \u0000",
        10: 1,
        9: null,
        ["__proto__"]: 1,
      };
      const property = fc.asyncProperty(fc.jsonValue({ maxDepth: 4, stringUnit: "binary" }), async (value) => {
        const message = await acme.turn("desk", [value], (turn) => turn.output([value], { attributes: { value } }));
        assert.equal((await callVerifier("/verify", message)).accepted, true);
      });
      await fc.assert(property, { seed: 1, numRuns: 30, examples: [[awkward]] });
    });

    test("a refused step leaves the turn as it was", async () => {
      const { bundle } = await acme.turn("desk", "question", async (turn) => {
        const call = await turn.call("lookup");
        await assert.rejects(turn.output("early"), refused(400, /1 allowed tool calls had no result/));
        await assert.rejects(turn.result({ id: "other" }, "x"), refused(400, /answers no earlier call/));
        await turn.result(call, "x");
        await assert.rejects(turn.result(call, "x"), refused(400));
        const deep = JSON.parse(`${'{"a":'.repeat(32)}1${"}".repeat(32)}`);
        const badOptions = [
          { version: "" },
          { policy: { ...DENY, decision: "maybe" } },
          { audience: [] },
          { maxChildren: -1 },
          { attributes: deep },
          { attributes: { a: "x".repeat(70_000) } },
          { terms: { max_hop: 1 } },
          { references: [{ sha256: "0" }] },
        ];
        for (const options of badOptions)
          await assert.rejects(turn.call("t", {}, options), refused(400), Object.keys(options)[0]);
        for (const name of ["", "a\nb", "é".repeat(129)]) await assert.rejects(turn.call(name), refused(400));
        await assert.rejects(turn.call("t", [1]), refused(400));
        await assert.rejects(turn.call("t", {}, { term: {} }), /unknown member "term"/);
        await assert.rejects(turn.call("t", {}, { terms: { max_hops: undefined } }), /is undefined/);
        return turn.output("answer", { attributes: deep.a });
      });
      assert.equal((await verifier.verify(bundle, "answer")).chain.length, 4);
    });

    test("a turn takes no step after its output or its callback", async () => {
      const turn = await acme.begin("desk", "question");
      const closing = turn.output("answer");
      assert.throws(() => turn.join(turn.bundle), /has ended/);
      await closing;
      await assert.rejects(turn.output("again"), /has ended/);
      await assert.rejects((await acme.turn("desk", "question", (turn) => turn)).call("late"), /has ended/);
    });

    test("a turn follows a parent and joins branches", async () => {
      const { bundle: parent } = await answer(acme);
      const { bundle: inner } = await answer(signerOf("globex"));
      const { bundle: branch } = await answer(acme, { parent, joins: [inner] });
      const { bundle } = await answer(acme, { parent, joins: [branch, parent, branch] });
      assert.deepEqual(bundle.auxiliary_chains, [inner.chain, branch.chain]);
      assert.ok((await verifier.verify(bundle, "answer")).joined_deployers.includes("globex"));
      assert.equal(parent.chain.length, 2);

      await assert.rejects(answer(acme, { parent: inner }), refused(403));
      await assert.rejects(answer(acme, { parent: { chain: parent.chain.slice(1) } }), refused(400));
      const forged = structuredClone(parent);
      forged.chain[1].payload.system_id = "other";
      await assert.rejects(answer(acme, { parent: forged }), refused(400, /did not sign it/));
      await assert.rejects(answer(acme, { joins: [forged] }), refused(400, /did not sign it/));
      const childless = await acme.turn("desk", "q", (turn) => turn.output("a", { maxChildren: 0 }));
      await assert.rejects(answer(acme, { parent: childless.bundle }), refused(400, /allows no children/));
    });

    test("every segment of a stream carries its joins", async () => {
      const { bundle: branch } = await answer(signerOf("globex"));
      const body = await acme.turn("desk", "question", async (turn) => {
        await turn.run("lookup", () => 1);
        turn.join(branch);
        return turn.stream(["a\ud83c", "\udf0a", "b"], { gatherMs: 0 });
      });
      const reader = verifier.readStream(new Response(body));
      assert.deepEqual(
        (await collect(reader)).map((bytes) => Buffer.from(bytes).toString()),
        ["a", "🌊", "b"],
      );
      assert.deepEqual([reader.verdict.segment.final, reader.verdict.joined_deployers], [true, ["globex"]]);
    });

    for (const [otherKind, otherOf] of Object.entries(SIGNERS)) {
      const globex = otherOf("globex");
      const task = { quote: "chairs" };
      const work = (delegation, callback, options) => globex.turn("pricer", task, { delegation, ...options }, callback);
      const quote = (turn) => turn.output("12");

      test(`the ${otherKind} signer resumes its turn`, async () => {
        const turn = await acme.begin("desk", "question", { context: { request_id: "r" } });
        const call = await turn.call("lookup");
        const resumed = await otherOf("acme").resume(turn.bundle);
        await resumed.result(call, "x");
        const { bundle } = await resumed.output("answer");
        await verifier.verify(bundle, "answer", { expect: { request_id: "r" } });
        await assert.rejects(acme.resume(bundle), /open turn/);
      });

      test(`it delegates to the ${otherKind} signer, and joins only the answer`, async () => {
        const context = { tenant_id: "t1" };
        const { bundle } = await acme.turn("desk", "question", { context: { request_id: "r" } }, async (turn) => {
          const delegation = await turn.delegate("globex", "pricer", task, { context, terms: {} });
          await assert.rejects(work(delegation, assert.fail), refused(400, /tenant_id/));
          await assert.rejects(work(delegation, assert.fail, { context, expect: { parent_deployer: "x" } }), {
            reason: "expectation_failed",
          });
          const reply = await work(delegation, quote, {
            context,
            expect: { parent_deployer: "acme", request_id: "r" },
          });
          await assert.rejects(work(delegation, assert.fail, { context }), { reason: "nonce_replayed" });
          await verifier.verify(reply.bundle, "12", { expect: { deployers: ["acme", "globex"] } });

          const other = await turn.delegate("globex", "pricer", task);
          const later = await answer(globex, { parent: reply.bundle });
          for (const wrong of [
            [reply.bundle, other],
            [{ chain: reply.bundle.chain.slice(0, -1) }, delegation],
            [later.bundle, delegation],
          ]) {
            const copy = await acme.resume(turn.bundle);
            copy.join(...wrong);
            await assert.rejects(copy.output("a"), refused(400, /does not answer/));
            await assert.rejects(copy.output("a"), refused(400, /does not answer/));
          }
          turn.join(reply.bundle, delegation);
          return turn.output("answer");
        });
        assert.ok((await verifier.verify(bundle, "answer")).joined_deployers.includes("globex"));
      });

      test(`the ${otherKind} signer seals nothing that it did not delegate`, async () => {
        const turn = await acme.begin("desk", "question");
        const delegation = await turn.delegate("globex", "pricer", task, { terms: { max_hops: 0 } });
        const changes = [
          (sent) => delete sent.draft.terms,
          (sent) => delete sent.seed,
          (sent) => (sent.extra = 1),
          (sent) => (sent.draft.attributes = { approved: true }),
          (sent) => (sent.draft.nonce = "0".repeat(32)),
          (sent) => (sent.draft.expires_at = "2100-01-01T00:00:00Z"),
          (sent) => (sent.output_salt = sent.seed),
          (sent) => (sent.public_key_hex = sent.seed),
          (sent) => (sent.signature_hex = sent.bundle.chain[0].signature_hex),
          (sent) => (sent.bundle.chain[0].signature_hex = sent.signature_hex),
          (sent) => (sent.bundle = { chain: [null] }),
        ];
        for (const change of changes) {
          const sent = structuredClone(delegation);
          change(sent);
          await assert.rejects(work(sent, assert.fail), refused(400), String(change));
        }
        await assert.rejects(globex.begin("pricer", "another task", { delegation }), refused(400, /not the one/));
        await assert.rejects(globex.begin("other", task, { delegation }), refused(400, /system_id/));
        await assert.rejects(otherOf("acme").begin("pricer", task, { delegation }), refused(400, /deployer/));
        await assert.rejects(work(undefined, assert.fail), /delegation is missing/);
        await work(delegation, quote);
        await otherOf("acme").begin("pricer", task, { delegation: await turn.delegate("acme", "pricer", task) });
      });

      test(`its terms bind the ${otherKind} signer`, async () => {
        const turn = await acme.begin("desk", "question");
        const under = async (terms) =>
          globex.begin("pricer", task, { delegation: await turn.delegate("globex", "pricer", task, { terms }) });
        const child = await under({ allowed_tools: ["price"], allowed_deployers: [] });
        assert.deepEqual(child.bundle.chain.at(-1).payload.terms.allowed_deployers, ["acme"]);
        await assert.rejects(child.run("pay", assert.fail), refused(403, /terms.allowed_tools/));
        await assert.rejects(child.delegate("initech", "x", task), refused(403, /terms.allowed_deployers/));
        await child.call("pay", {}, { policy: DENY });
        await child.run("price", () => 12);
        await verifier.verify((await quote(child)).bundle, "12");

        const { bundle: foreign } = await answer(acme);
        const last = await under({ max_hops: 0 });
        await assert.rejects(last.delegate("acme", "x", task), refused(403, /terms.max_hops/));
        last.join(foreign);
        await assert.rejects(quote(last), refused(403, /joined receipt.*terms.max_hops/));
        const roomy = await under({ max_hops: 1 });
        roomy.join(foreign);
        await verifier.verify((await quote(roomy)).bundle, "12");
      });
    }
  });
}

test("both signers write the same members", async () => {
  const varying =
    /^(created_at|expires_at|instance_id|parent_id|nonce|prev_hash|prev|call_id|session_id|latency_ms|output_hash|arguments_hash|signature_hex)$/;
  const sign = async (signer) => {
    const options = {
      context: { trace_id: "t", actor_id: "" },
      audience: ["publisher"],
      lifetimeSeconds: 60,
      terms: { allowed_tools: ["a"] },
    };
    const turn = await signer.begin("desk", "question", options);
    await turn.run("a", () => 1, {}, { maxChildren: 2, references: [{ sha256: "AB".repeat(32), label: "l" }] });
    await collect(turn.stream(["x"], { gatherMs: 0, attributes: { a: null } }));
    for (const { payload } of turn.bundle.chain)
      assert.equal(Date.parse(payload.expires_at) - Date.parse(payload.created_at), 60_000);
    return JSON.parse(JSON.stringify(turn.bundle), (name, value) => (varying.test(name) ? typeof value : value));
  };
  assert.deepEqual(await sign(SIGNERS.edge("acme")), await sign(SIGNERS.sidecar("acme")));
});
