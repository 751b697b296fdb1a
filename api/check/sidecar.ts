// This file is type-checked and never run. It calls the sidecar as a user's program would.
import createClient from "openapi-fetch";
import type { components, paths } from "./generated/sidecar.js";

type Schemas = components["schemas"];

const sidecar = createClient<paths>({ baseUrl: "http://127.0.0.1:8471" });

export async function sign(parent: Schemas["Bundle"]): Promise<string> {
  const { data, error } = await sidecar.POST("/sign", {
    body: { system_id: "writer", parent, output_json: { crates: 12 }, attributes: { model: "large" } },
  });
  return error ? error.detail : data.receipt_id;
}

// @ts-expect-error The member is system_id.
export const misspelt: Schemas["SignRequest"] = { system: "writer" };
