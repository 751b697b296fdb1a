// What the two agents share: an A2A server in which each message is a task with one artifact.
import { randomUUID } from "node:crypto";
import { AGENT_CARD_PATH, AgentCard, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore, type AgentExecutor } from "@a2a-js/sdk/server";
import { agentCardHandler, jsonRpcHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import express from "express";
import { ownUrl, serve } from "./serve.js";

/** An agent's work. It yields the parts of its answer, and fails the task by throwing. */
export type Work = (request: string) => AsyncIterable<{ text: string } | { data: unknown }>;

export function serveAgent(name: string, description: string, work: Work): void {
  const card = AgentCard.fromJSON({
    name,
    description,
    version: "1.0.0",
    supportedInterfaces: [{ url: `${ownUrl}/a2a`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
    capabilities: { streaming: true },
    defaultInputModes: ["text/plain"],
    defaultOutputModes: ["text/plain", "application/json"],
    skills: [{ id: name, name, description, tags: ["furniture"] }],
  });
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executorOf(work));
  const app = express();
  app.use(`/${AGENT_CARD_PATH}`, agentCardHandler({ agentCardProvider: requestHandler }));
  app.use("/a2a", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
  serve(app);
}

function executorOf(work: Work): AgentExecutor {
  return {
    async execute({ taskId, contextId, userMessage }, bus): Promise<void> {
      bus.publish(AgentEvent.task(Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_WORKING" } })));
      const request = userMessage.parts.map(({ content }) => (content?.$case === "text" ? content.value : "")).join("");
      let status: object = { state: "TASK_STATE_COMPLETED" };
      try {
        let append = false;
        for await (const part of work(request)) {
          const artifact = { artifactId: "answer", parts: [part] };
          bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact, append })));
          append = true;
        }
      } catch (error) {
        const text = error instanceof Error ? error.message : String(error);
        status = { state: "TASK_STATE_FAILED", message: { messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] } };
      }
      bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status })));
      bus.finished();
    },
    cancelTask: () => Promise.reject(new Error("a task cannot be cancelled")),
  };
}
