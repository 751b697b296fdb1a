// The consumer's side, for Node.
import type { Bundle } from "./turn.js";

export function setting(name: string): string {
  const value = process.env[name]?.trim();
  if (!value) {
    throw new Error(`${name} is unset or empty: run this through ../with-services.sh`);
  }
  return value;
}

/** Returns "accepted", or "rejected: " and the reason. Only a salted leaf needs a salt. */
export async function verify(bundle: Bundle, output: string, salt?: string | null): Promise<string> {
  const response = await fetch(`${setting("VERIFIERD_URL")}/verify`, {
    method: "POST",
    headers: { Authorization: `Bearer ${setting("VERIFIERD_TOKEN")}` },
    body: JSON.stringify({ bundle, output, output_salt: salt ?? undefined, expect: { deployers: ["acme"] } }),
  });
  if (response.status !== 200 && response.status !== 422) {
    throw new Error(`no verdict: ${await response.text()}`);
  }
  const verdict = (await response.json()) as { accepted: boolean; reason: string };
  return verdict.accepted ? "accepted" : `rejected: ${verdict.reason}`;
}
