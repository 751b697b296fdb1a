// Writes src/generated from the two OpenAPI descriptions. With --check, it fails if they are stale.
import { readFile, writeFile } from "node:fs/promises";

import openapiTS, { astToString } from "openapi-typescript";
import { parse } from "yaml";

const TARGETS = [
  { name: "verifier", source: "api/openapi.yaml", roots: ["Request", "Verdict"] },
  {
    name: "sidecar",
    source: "internal/signer/sidecar/openapi.yaml",
    roots: ["SignRequest", "SignAnswer", "DelegationRequest", "DelegationAnswer"],
  },
];

/** Returns the named schemas and all that they refer to, so that other routes can change freely. */
function reachable(schemas, roots) {
  const names = new Set(roots);
  for (const name of names) {
    for (const [, referred] of JSON.stringify(schemas[name]).matchAll(/"#\/components\/schemas\/(\w+)"/g)) {
      names.add(referred);
    }
  }
  return Object.fromEntries([...names].sort().map((name) => [name, schemas[name]]));
}

for (const { name, source, roots } of TARGETS) {
  const { openapi, info, components } = parse(await readFile(new URL(`../../../${source}`, import.meta.url), "utf8"));
  const types = await openapiTS({ openapi, info, components: { schemas: reachable(components.schemas, roots) } });
  const text = `// Code generated from ${source} by "make typescript-types". DO NOT EDIT.\n\n${astToString(types)}`;
  const file = new URL(`../src/generated/${name}.ts`, import.meta.url);
  if (!process.argv.includes("--check")) {
    await writeFile(file, text);
  } else if (text !== (await readFile(file, "utf8"))) {
    console.error(`src/generated/${name}.ts does not match ${source}: run "make typescript-types"`);
    process.exitCode = 1;
  }
}
