export * from "./common.js";
export { Signer } from "./sidecar.js";
