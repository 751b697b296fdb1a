// globex's MCP server.
import { createMcpExpressApp } from "@modelcontextprotocol/sdk/server/express.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";
import { serve } from "./serve.js";

const prices = new Map([["chairs", 45], ["desks", 180]]);
const toolsRun: string[] = [];

function newServer(): McpServer {
  const server = new McpServer({ name: "catalogue", version: "2.4.0" });
  server.registerTool("price", { inputSchema: { item: z.string() } }, ({ item }) => {
    toolsRun.push("price");
    const euros = prices.get(item);
    if (euros === undefined) throw new Error(`we sell no ${item}`);
    return { content: [{ type: "text", text: `${String(euros)} EUR` }], structuredContent: { euros } };
  });
  server.registerTool("set_price", { inputSchema: { item: z.string(), euros: z.number() } }, ({ item, euros }) => {
    toolsRun.push("set_price");
    prices.set(item, euros);
    return { content: [] };
  });
  return server;
}

const app = createMcpExpressApp();
app.post("/mcp", async (request, response) => {
  const server = newServer();
  const transport = new StreamableHTTPServerTransport();
  response.on("close", () => void server.close());
  await server.connect(transport);
  await transport.handleRequest(request, response, request.body);
});
app.all("/mcp", (_, response) => response.sendStatus(405));
app.get("/tools-run", (_, response) => response.json(toolsRun));
serve(app);
