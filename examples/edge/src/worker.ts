// A worker that answers GET /?port=NAME with the next high tide, and the receipts for that answer.
import { type Bundle, importSigner, type Tool, Turn } from "./turn.js";

export interface Env {
  DEPLOYER: string;
  /** A secret: the PEM that `attest keygen` wrote. */
  SIGNING_KEY: string;
}

export interface Answer {
  output: string;
  bundle: Bundle;
  /** The salts are for the caller alone, who hands on only the output and the bundle. */
  arguments_salts: Record<string, string>;
  output_salts: (string | null)[];
}

const HIGH_TIDES = new Map([
  ["A Coruña", "05:47"],
  ["横浜", "04:31"],
]);

const tideTable: Tool<{ port: string; above_metres: number }> = {
  name: "marées",
  version: "2",
  policy: { id: "read-only", version: "1" },
  run: ({ port }) => Promise.resolve(HIGH_TIDES.get(port) ?? "an unknown time"),
};

// Where JSON writers disagree: exponents, -0, escapes, and the order of names
// that are numbers or lie past U+FFFF. RFC 8785 settles each.
const ATTRIBUTES = {
  numbers: [0.1 + 0.2, 1e-7, 1e21, 2 ** 68, -0, 5e-324, Number.MAX_SAFE_INTEGER],
  "\uFB33": "sorts after the wave",
  "🌊": "é e\u0301 \u2028 \u007F \u0000 </script>",
  10: "sorts before 9",
  9: null,
};

export default {
  async fetch(request: Request, env: Env): Promise<Response> {
    const port = new URL(request.url).searchParams.get("port") ?? "";
    // The answer names the port, so a caller's free text must not reach it.
    if (!HIGH_TIDES.has(port)) {
      return new Response(`port must be one of: ${[...HIGH_TIDES.keys()].join(", ")}\n`, { status: 400 });
    }
    const signer = await importSigner(env.DEPLOYER, env.SIGNING_KEY);
    const turn = await Turn.begin(signer, "tide-desk", new TextEncoder().encode(port));
    const time = await turn.call(tideTable, { port, above_metres: 0.1 + 0.2 });
    const output = `🌊 High tide in ${port} is at ${time}.`;
    const bundle = await turn.close(output, ATTRIBUTES);
    const answer: Answer = { output, bundle, arguments_salts: turn.salts, output_salts: turn.outputSalts };
    // A consumer accepts a receipt once, so a cached answer would be a replay.
    return Response.json(answer, { headers: { "Cache-Control": "no-store" } });
  },
};
