// Decodes each of the carriage's test vectors with the official SDKs, and encodes it again.
// The test in internal/signer/carriage checks that the signed bytes stay the same.
import { json } from "node:stream/consumers";
import { SendMessageRequest, StreamResponse, Task } from "@a2a-js/sdk";
import { CallToolResultSchema, ClientRequestSchema } from "@modelcontextprotocol/sdk/types.js";

interface Vector {
  kind: "request" | "event" | "task" | "call" | "result";
  method?: string;
  received: string;
}

function reencode({ kind, method, received }: Vector): unknown {
  const value: unknown = JSON.parse(received);
  switch (kind) {
    case "request":
      return SendMessageRequest.toJSON(SendMessageRequest.fromJSON(value));
    case "event":
      return StreamResponse.toJSON(StreamResponse.fromJSON(value));
    case "task":
      return Task.toJSON(Task.fromJSON(value));
    case "call":
      return ClientRequestSchema.parse({ method, params: value }).params;
    case "result":
      return CallToolResultSchema.parse(value);
  }
}

const vectors = (await json(process.stdin)) as Vector[];
console.log(JSON.stringify(vectors.map((vector) => JSON.stringify(reencode(vector)))));
