import { type Bytes, fromBase64, fromHex, hex, sha256 } from "../bytes.js";

/** An Ed25519 key pair. */
export interface Key {
  id: string;
  publicKey: Bytes;
  sign(message: Bytes): Promise<string>;
}

/** Reads the PEM that `attest keygen` writes, however its line ends were stored. */
export async function importKey(pem: string): Promise<Key> {
  try {
    const [, body = ""] = /-----BEGIN PRIVATE KEY-----([^-]*)-----END PRIVATE KEY-----/.exec(pem) ?? [];
    const der = fromBase64(body.replace(/\\[rn]|\s/g, ""), "the key");
    // The key must be extractable, because WebCrypto has no other way to get its public key.
    const key = await crypto.subtle.importKey("pkcs8", der, "Ed25519", true, ["sign"]);
    const { x = "" } = await crypto.subtle.exportKey("jwk", key);
    const publicKey = fromBase64(`${x.replaceAll("-", "+").replaceAll("_", "/")}=`, "the public key");
    return {
      id: await keyId(publicKey),
      publicKey,
      sign: async (message) => hex(new Uint8Array(await crypto.subtle.sign("Ed25519", key, message))),
    };
  } catch (cause) {
    throw new TypeError(
      "the key must be an Ed25519 private key in PKCS#8 PEM without a passphrase, as attest keygen writes it",
      { cause },
    );
  }
}

export async function keyId(publicKey: Bytes): Promise<string> {
  return (await sha256(publicKey)).slice(0, 16);
}

export async function isSignedBy(publicKey: Bytes, message: Bytes, signature: string): Promise<boolean> {
  const key = await crypto.subtle.importKey("raw", publicKey, "Ed25519", false, ["verify"]);
  return crypto.subtle.verify("Ed25519", key, fromHex(signature, 64, "signature_hex"), message);
}

export function random(length: number): Bytes {
  return crypto.getRandomValues(new Uint8Array(length));
}
