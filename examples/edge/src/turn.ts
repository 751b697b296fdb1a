// Signs one turn of an agent as a chain of v2-jcs receipts, with WebCrypto.
import canonicalize from "canonicalize";

export type Json = null | boolean | number | string | Json[] | JsonObject;
export interface JsonObject {
  [name: string]: Json;
}
type Bytes = Uint8Array<ArrayBuffer>;

export interface Receipt {
  payload: JsonObject;
  signature_hex: string;
  key_id: string;
}

export interface Bundle {
  chain: Receipt[];
}

export interface Signer {
  deployer: string;
  key: CryptoKey;
  keyId: string;
}

export interface Tool<Arguments extends JsonObject> {
  name: string;
  version: string;
  policy: { id: string; version: string };
  run(args: Arguments): Promise<string>;
}

const LIFETIME_MS = 60 * 60 * 1000;

const utf8 = (text: string): Bytes => new TextEncoder().encode(text);
const random = (length: number): Bytes => crypto.getRandomValues(new Uint8Array(length));
const hex = (bytes: Bytes): string => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
const fromBase64 = (text: string): Bytes => Uint8Array.from(atob(text), (char) => char.charCodeAt(0));
const canonical = (value: JsonObject): Bytes => utf8(canonicalize(value) as string);

async function digest(...parts: Bytes[]): Promise<Bytes> {
  return new Uint8Array(await crypto.subtle.digest("SHA-256", await new Blob(parts).arrayBuffer()));
}

const sha256 = async (...parts: Bytes[]): Promise<string> => hex(await digest(...parts));

/** Reads the PKCS#8 PEM that `attest keygen` writes. */
export async function importSigner(deployer: string, pem: string): Promise<Signer> {
  const der = fromBase64(pem.replace(/-----[A-Z ]+-----|\s/g, ""));
  // The key must be extractable, because WebCrypto has no other way to get its public key.
  const key = await crypto.subtle.importKey("pkcs8", der, "Ed25519", true, ["sign"]);
  const { x } = (await crypto.subtle.exportKey("jwk", key)) as { x: string };
  const publicKey = fromBase64(x.replaceAll("-", "+").replaceAll("_", "/"));
  return { deployer, key, keyId: (await sha256(publicKey)).slice(0, 16) };
}

export class Turn {
  /** The salt of each call, by call id. No receipt contains it, so keep it to prove the arguments later. */
  readonly salts: Record<string, string> = {};
  /**
   * One for each receipt, as a verifier takes them in `output_salts`: the salt that proves the input or a
   * tool's result later, or null. These are in no receipt either.
   */
  readonly outputSalts: (string | null)[] = [];

  readonly #instance = crypto.randomUUID();
  readonly #chain: Receipt[] = [];
  #leafId: Promise<string | null> = Promise.resolve(null);

  private constructor(
    private readonly signer: Signer,
    private readonly system: string,
  ) {}

  static async begin(signer: Signer, system: string, input: Bytes): Promise<Turn> {
    const turn = new Turn(signer, system);
    await turn.#append("per_turn", input, { event: { type: "input" } }, random(32));
    return turn;
  }

  /** Signs the call, runs the tool, and signs what it returned or threw. Calls may overlap. */
  async call<Arguments extends JsonObject>(tool: Tool<Arguments>, args: Arguments): Promise<string> {
    const id = crypto.randomUUID();
    const salt = random(32);
    const event = {
      type: "tool_call",
      call_id: id,
      tool: { name: tool.name, version: tool.version },
      policy: { ...tool.policy, decision: "allow" },
      arguments_hash: await sha256(salt, canonical(args)),
    };
    this.salts[id] = hex(salt);
    await this.#append("per_tool_call", utf8(""), { event });

    const started = performance.now();
    const record = (status: number, result: string): Promise<void> => {
      const event = { type: "tool_result", call_id: id, status, latency_ms: performance.now() - started };
      return this.#append("per_tool_call", utf8(result), { event }, random(32));
    };
    let result: string;
    try {
      result = await tool.run(args);
    } catch (error) {
      await record(500, String(error));
      throw error;
    }
    await record(200, result);
    return result;
  }

  /** Signs the answer, once every call has been awaited. The attributes are signed in clear. */
  async close(output: string, attributes: JsonObject = {}): Promise<Bundle> {
    const event = { type: "output", tool_calls: Object.keys(this.salts).length };
    await this.#append("per_turn", utf8(output), { event, attributes });
    return { chain: [...this.#chain] };
  }

  // A turn is one chain, so each step waits for the id of the one before.
  // A salt keeps whoever holds the bundle from testing guesses at content that was not released.
  async #append(scope: string, content: Bytes, members: JsonObject, salt?: Bytes): Promise<void> {
    this.#leafId = this.#leafId.then(async (parentId) => {
      const now = Date.now();
      const payload = {
        schema_version: "v2-jcs",
        deployer: this.signer.deployer,
        system_id: this.system,
        instance_id: this.#instance,
        created_at: new Date(now).toISOString(),
        expires_at: new Date(now + LIFETIME_MS).toISOString(),
        parent_id: parentId === null ? null : this.#instance,
        ancestry_depth: this.#chain.length,
        chain_proof: { design: "linked_list", prev_hash: parentId, merkle_root: null, co_signers: [], signatures: [] },
        ...(salt
          ? { output_hash: await sha256(salt, await digest(content)), output_salted: true }
          : { output_hash: await sha256(content) }),
        nonce: hex(random(16)),
        binding_scope: scope,
        lifecycle: { event: "new", branch_index: 0, reload_count: 0, constituents: [], base_system_id: null },
        max_children: null,
        certifications: [],
        incident_count: 0,
        prev_turn_hash: null,
        ...members,
      };
      const signed = canonical(payload);
      const signature = new Uint8Array(await crypto.subtle.sign("Ed25519", this.signer.key, signed));
      this.#chain.push({ payload, signature_hex: hex(signature), key_id: this.signer.keyId });
      this.outputSalts.push(salt ? hex(salt) : null);
      return sha256(signed);
    });
    await this.#leafId;
  }
}
