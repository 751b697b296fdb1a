import { type Bytes, utf8 } from "../bytes.js";
import { canonical, snapshot } from "../json.js";
import { signedBytes } from "../receipt.js";
import type { Payload } from "../types.js";
import type { Link } from "./links.js";

const MAX_PAYLOAD_BYTES = 64 << 10;
const MAX_NESTING = 32;

type Chosen = Pick<
  Payload,
  "deployer" | "system_id" | "instance_id" | "created_at" | "expires_at" | "output_hash" | "nonce" | "binding_scope"
> &
  Partial<Payload>;

/** Returns the payload of the parent's child, with a `linked_list` edge unless the members give another. */
export function newPayload(parent: Link | undefined, members: Chosen): Payload {
  return snapshot({
    schema_version: "v2-jcs",
    parent_id: parent?.payload.instance_id ?? null,
    ancestry_depth: parent ? parent.payload.ancestry_depth + 1 : 0,
    chain_proof: {
      design: "linked_list",
      prev_hash: parent?.id ?? null,
      merkle_root: null,
      co_signers: [],
      signatures: [],
    },
    lifecycle: { event: "new", branch_index: 0, reload_count: 0, constituents: [], base_system_id: null },
    max_children: null,
    certifications: [],
    incident_count: 0,
    prev_turn_hash: null,
    ...members,
  });
}

/** Returns the bytes to sign, or throws if a verifier would find them too large. */
export function checkedBytes(payload: Payload): Bytes {
  const bytes = signedBytes(payload);
  if (bytes.length > MAX_PAYLOAD_BYTES || isDeeperThan(payload, MAX_NESTING)) {
    throw new RangeError(
      `a payload may be at most ${MAX_PAYLOAD_BYTES} bytes in canonical form, and ${MAX_NESTING} levels deep`,
    );
  }
  return bytes;
}

function isDeeperThan(value: unknown, levels: number): boolean {
  return (
    typeof value === "object" &&
    value !== null &&
    (levels === 0 || Object.values(value).some((member) => isDeeperThan(member, levels - 1)))
  );
}

export function withEdgeSignatures(payload: Payload, signatures: string[]): Payload {
  return { ...payload, chain_proof: { ...payload.chain_proof, signatures } };
}

/** Returns what the co-signers of a `v2-jcs` child sign. */
export function edgeManifest(child: Payload, parentId: string): Bytes {
  return utf8(
    canonical({
      child_payload_without_edge_signatures: withEdgeSignatures(child, []),
      domain: "com.cscloud2026.signed-dag.edge.v1",
      parent_payload_sha256: parentId,
    }),
  );
}
