// This file is type-checked and never run. It calls the verifier as a user's program would,
// so that a description which gives unusable types fails the check.
import createClient from "openapi-fetch";
import type { components, paths } from "./generated/verifier.js";

type Schemas = components["schemas"];

const verifier = createClient<paths>({ baseUrl: "http://127.0.0.1:8080" });

export async function verify(bundle: Schemas["Bundle"], job: string): Promise<string> {
  const { data, error } = await verifier.POST("/verify", {
    params: { header: { "Idempotency-Key": job } },
    body: { bundle, output_json: { crates: 12 }, expect: { parent_deployer: "acme" } },
  });
  if (error) {
    return "reason" in error ? `rejected as ${error.reason}` : error.detail;
  }
  return data.id;
}

// @ts-expect-error The member is root_deployer.
export const misspelt: Schemas["Expect"] = { root: "acme" };

export async function enrol(x: string): Promise<string | undefined> {
  const key = { deployer: "acme", public_key: { kty: "OKP", crv: "Ed25519", x } };
  await verifier.POST("/admin/keys", { body: key });
  await verifier.POST("/admin/keys/apply", { body: { keys: [key] } });
  const { data } = await verifier.POST("/admin/tokens", { body: { name: "billing", role: "consumer" } });
  return data?.token;
}

export async function deployersOf(id: string): Promise<(string | undefined)[]> {
  const { data } = await verifier.GET("/receipts/{id}/history", { params: { path: { id }, query: { limit: 10 } } });
  return data?.items.map((item) => item.receipt?.payload.deployer) ?? [];
}

export const attributes: Schemas["Payload"]["attributes"] = { model: "large", temperature: 0.2 };

export const absentAncestor: Schemas["History"]["items"][number]["receipt"] = null;
