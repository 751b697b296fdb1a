// Prints what a step and a verification cost, as medians in microseconds. Run it with "make bench-typescript".
import { connect } from "node:net";
import { once } from "node:events";

import { Verifier } from "verifierd";

import { edgeSigner, startSidecar } from "../test/services.js";

const POSITIONS = [10, 2000];
/** A figure for one position comes from this many steps after it, in each round. */
const WINDOW = 50;
const ROUNDS = 3;
const policy = { id: "bench", version: "1", decision: "deny" };

const median = (times) => Math.round(times.sort((a, b) => a - b)[times.length >> 1] * 1000);

async function timed(work) {
  const started = performance.now();
  await work();
  return performance.now() - started;
}

/** `begin` starts a turn, and returns a function that makes one step of it. */
async function measureSteps(begin) {
  const times = POSITIONS.map(() => []);
  for (let round = -1; round < ROUNDS; round++) {
    const step = await begin();
    for (let position = 1; position < POSITIONS.at(-1) + WINDOW; position++) {
      const time = await timed(step);
      const column = POSITIONS.findIndex((start) => position >= start && position < start + WINDOW);
      if (round >= 0) times[column]?.push(time); // The first round warms up the compiler.
    }
  }
  return Object.fromEntries(POSITIONS.map((position, column) => [`step ${position}`, median(times[column])]));
}

const withSigner = (signer) => async () => {
  const turn = await signer.begin("bench", "question");
  return () => turn.call("lookup", { id: 1 }, { policy });
};

/** The sidecar's own time: the same requests on a bare socket, with no HTTP client. */
const withSocket = (socket, token) => async () => {
  let id;
  const post = async (request) => {
    const body = JSON.stringify({ ...request, parent_receipt_id: id });
    socket.write(
      `POST /sign HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer ${token}\r\nContent-Length: ${body.length}\r\n\r\n${body}`,
    );
    [, id] = /"receipt_id":"(\w+)"/.exec(await once(socket, "data"));
  };
  await post({ system_id: "bench", output: "question", event: { type: "input" } });
  return () =>
    post({ event: { type: "tool_call", tool: { name: "lookup", version: "1" }, arguments: { id: 1 }, policy } });
};

async function measureVerify(signer) {
  const verifier = new Verifier();
  const times = [];
  for (let i = 0; i < 500; i++) {
    const turn = await signer.begin("bench", "question");
    await turn.call("lookup", {}, { policy });
    const { bundle } = await turn.output("answer");
    times.push(await timed(() => verifier.verify(bundle, "answer")));
  }
  return median(times.slice(250));
}

const sidecar = await startSidecar("acme");
const socket = connect(new URL(sidecar.url).port, "127.0.0.1");
try {
  console.table({
    "the sidecar, on a bare socket": await measureSteps(withSocket(socket, sidecar.token)),
    "Signer, through the sidecar": await measureSteps(withSigner(sidecar.signer)),
    "the edge Signer": await measureSteps(withSigner(edgeSigner("acme"))),
  });
  console.log("verifying three receipts:", await measureVerify(sidecar.signer));
} finally {
  socket.destroy();
  await sidecar.stop();
}
