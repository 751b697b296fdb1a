import type { Express } from "express";

/** Returns an environment variable, and throws if it is not set. */
export function setting(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`set ${name}`);
  return value;
}

/** The address at which this program listens. */
export const ownUrl = `http://127.0.0.1:${setting("PORT")}`;

export function serve(app: Express): void {
  app.listen(Number(setting("PORT")), "127.0.0.1", (error) => {
    if (error) throw error;
    console.error(`msg=listening url=${ownUrl}`);
  });
  process.on("SIGTERM", () => process.exit());
}
