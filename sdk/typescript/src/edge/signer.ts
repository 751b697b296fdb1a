import type { Recorder } from "../recorder.js";
import { BaseSigner } from "../signer.js";
import type { Bundle } from "../types.js";
import { importKey, type Key } from "./key.js";
import { name } from "./members.js";
import { KeyRecorder } from "./recorder.js";

export interface SignerOptions {
  deployer: string;
  /** A secret: the PEM that `attest keygen` wrote. */
  key: string;
}

/** Signs with WebCrypto, where no sidecar can run. The agent's own code can read the key. */
export class Signer extends BaseSigner {
  readonly #deployer: string;
  readonly #pem: string;
  #key: Key | undefined;

  constructor({ deployer, key }: SignerOptions) {
    super();
    this.#deployer = name(deployer, "deployer");
    this.#pem = key;
  }

  protected async open(parent?: Bundle): Promise<Recorder> {
    // This keeps the key and not its promise, which a worker must not share between requests.
    this.#key ??= await importKey(this.#pem);
    const recorder = new KeyRecorder(this.#deployer, this.#key);
    if (parent) {
      await recorder.startFrom(parent);
    }
    return recorder;
  }
}
