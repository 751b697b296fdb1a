// A worker that answers GET /?port=NAME with the next high tide, and the receipts for that answer.
import { Signer } from "verifierd/edge";

export interface Env {
  DEPLOYER: string;
  /** A secret: the PEM that `attest keygen` wrote. */
  SIGNING_KEY: string;
}

const HIGH_TIDES = new Map([
  ["A Coruña", "05:47"],
  ["横浜", "04:31"],
]);

function highTide({ port }: { port: string }): string {
  return HIGH_TIDES.get(port) ?? "an unknown time";
}

export default {
  async fetch(request: Request, env: Env): Promise<Response> {
    const port = new URL(request.url).searchParams.get("port") ?? "";
    // The answer names the port, so a caller's free text must not reach it.
    if (!HIGH_TIDES.has(port)) {
      return new Response(`port must be one of: ${[...HIGH_TIDES.keys()].join(", ")}\n`, { status: 400 });
    }
    const signer = new Signer({ deployer: env.DEPLOYER, key: env.SIGNING_KEY });
    const message = await signer.turn("tide-desk", port, async (turn) => {
      const time = await turn.run("high-tide", highTide, { port });
      return turn.output(`🌊 High tide in ${port} is at ${time}.`);
    });
    // A consumer accepts a receipt once, so a cached answer would be a replay.
    return Response.json(message, { headers: { "Cache-Control": "no-store" } });
  },
};
