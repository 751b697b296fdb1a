import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { KEYS, startSidecar, temporaryDirectory } from "./services.js";

const root = fileURLToPath(new URL("..", import.meta.url));

// The README's agent names no model, so this gives it a scripted one.
const SCRIPTED_MODEL = `
import { setDefaultModelProvider, setTraceProcessors } from "@openai/agents";
import { assistantMessage, functionCall, ScriptedModel } from "@openai/agents/testing";
const model = new ScriptedModel([[functionCall("weather", { city: "Oslo" }, { callId: "1" })], [assistantMessage("It is raining.")]]);
setDefaultModelProvider({ getModel: () => model });
setTraceProcessors([]);
`;

test("the tarball installs outside the checkout, and runs the README's examples", async (t) => {
  const sidecar = await startSidecar("acme");
  t.after(sidecar.stop);
  const cwd = temporaryDirectory();
  const env = { ...process.env, ATTEST_URL: sidecar.url, ATTEST_TOKEN: sidecar.token, SIGNING_KEY: KEYS.globex };
  const exec = async (program, ...args) => {
    const done = await promisify(execFile)(program, args, { cwd, env }).catch((error) =>
      assert.fail(error.message + error.stdout),
    );
    return done.stdout;
  };

  // The other tests are using dist, so this must not build it again.
  const tarball = (await exec("npm", "pack", "--silent", "--ignore-scripts", root)).trim();
  writeFileSync(join(cwd, "package.json"), '{"type": "module"}');
  await exec("npm", "install", "--prefer-offline", "--no-audit", "--ignore-scripts", `./${tarball}`);
  assert.deepEqual(
    readdirSync(join(cwd, "node_modules")).filter((name) => name[0] !== "."),
    ["canonicalize", "verifierd"],
  );

  // Each example goes on from those before it, and a comment after console.log gives what that prints.
  const blocks = [...readFileSync(join(root, "README.md"), "utf8").matchAll(/^```js\n(.*?)^```/gms)].map(
    ([, code]) => code,
  );
  const runExamples = async (file, code, ...flags) => {
    const printed = [...code.matchAll(/console\.log\(.*\/\/ (.*)/g)].map(([, line]) => `${line}\n`);
    assert.ok(printed.length > 0);
    writeFileSync(join(cwd, file), code);
    assert.equal(await exec("node", ...flags, file), printed.join(""));
  };
  await runExamples("plain.js", blocks.filter((code) => !code.includes("openai")).join(""));

  for (const name of ["@openai", "@types", "zod"])
    symlinkSync(join(root, "node_modules", name), join(cwd, "node_modules", name));
  writeFileSync(join(cwd, "model.js"), SCRIPTED_MODEL);
  await runExamples("all.js", blocks.join(""), "--import", "./model.js");
  const strict = ["--strict", "--checkJs", "--noEmit", "--skipLibCheck", "--module", "nodenext", "--target", "es2023"];
  await exec(join(root, "node_modules/.bin/tsc"), ...strict, "all.js");
});
