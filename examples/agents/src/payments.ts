// acme's payments service. It pays whatever reaches it, so only the guard may reach it.
import express from "express";
import { serve } from "./serve.js";

const payments: unknown[] = [];

const app = express();
app.post("/payments", express.json(), (request, response) => {
  payments.push({ ...(request.body as object), verdict: request.get("Verifierd-Verdict") });
  response.status(201).json({ number: payments.length });
});
app.get("/payments", (_, response) => response.json(payments));
serve(app);
