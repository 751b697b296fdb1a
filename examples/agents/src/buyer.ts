// acme's agent. It asks the supplier for a quote, and pays it.
import { randomUUID } from "node:crypto";
import { SendMessageRequest, TaskState, type Part, type TaskStatus } from "@a2a-js/sdk";
import { ClientFactory } from "@a2a-js/sdk/client";
import { z } from "zod";
import { serveAgent } from "./agent.js";
import { setting } from "./serve.js";

const supplierUrl = setting("SUPPLIER_URL");
const paymentsUrl = setting("PAYMENTS_URL");
const Quote = z.object({ payee: z.string(), euros: z.number() });

serveAgent("buyer", "Buys furniture.", async function* (order) {
  const quote = await askForQuote(order);
  const response = await fetch(`${paymentsUrl}/payments`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(quote),
  });
  if (!response.ok) throw new Error(`the payment failed with ${String(response.status)}: ${await response.text()}`);
  yield { text: `Paid ${String(quote.euros)} EUR to ${quote.payee}.` };
});

async function askForQuote(order: string): Promise<z.infer<typeof Quote>> {
  const supplier = await new ClientFactory().createFromUrl(supplierUrl);
  const request = SendMessageRequest.fromJSON({ message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text: order }] } });
  let parts: Part[] = [];
  let status: TaskStatus | undefined;
  for await (const { payload } of supplier.sendMessageStream(request)) {
    if (payload?.$case === "artifactUpdate") {
      parts = [...(payload.value.append ? parts : []), ...(payload.value.artifact?.parts ?? [])];
    } else if (payload?.$case === "statusUpdate") {
      status = payload.value.status;
    } else if (payload?.$case === "task") {
      status = payload.value.status;
      parts = payload.value.artifacts.flatMap((artifact) => artifact.parts);
    }
  }
  if (status?.state !== TaskState.TASK_STATE_COMPLETED) {
    throw new Error(`the supplier gave no quote: ${String(status?.message?.parts[0]?.content?.value)}`);
  }
  return Quote.parse(parts.find((part) => part.content?.$case === "data")?.content?.value);
}
