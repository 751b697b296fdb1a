export * from "../common.js";
export { Signer, type SignerOptions } from "./signer.js";
