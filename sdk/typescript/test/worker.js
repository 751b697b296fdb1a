// The worker that workerd.test.js runs, at globex.
import { Signer, Verifier } from "./edge/index.js";

export default {
  async fetch(request, env) {
    const signer = new Signer({ deployer: "globex", key: env.KEY });
    const verifier = new Verifier({ url: env.URL, token: env.TOKEN });
    if (new URL(request.url).pathname === "/guarded") {
      return verifier.require({ expect: { deployer: "acme" } }, (verified) => new Response(verified.body))(request);
    }
    const { task, delegation } = await request.json();
    return signer.turn("pricer", task, { delegation, verifier }, async (turn) => {
      const prices = await Promise.all(
        [1, 2].map((n) => turn.run("price", () => 6 * n, { n, item: task }, { clear: ["n"] })),
      );
      const pay = await turn.run("pay", () => "paid").catch((error) => error.status);

      const inner = await turn.delegate("globex", "writer", "spell it");
      const stream = await signer.turn("writer", "spell it", { delegation: inner, verifier }, (writer) =>
        writer.stream(["€"]),
      );
      const reader = verifier.readStream(new Response(stream));
      const chunks = [`${prices} ${pay} `];
      for await (const bytes of reader) chunks.push(bytes);
      turn.join(reader.bundle, inner);
      return new Response(turn.stream(chunks, { gatherMs: 0, attributes: { "🌊": [1e21, 1e-7], "\uFB33": "\u2028" } }));
    });
  },
};
