// Runs oidc-provider on a free loopback port, and prints its URL. The argument is the client's
// redirect URI. Its development form signs in any login, whose group is the part after the plus.
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");

// To a browser, localhost is another site than the console's 127.0.0.1.
const issuer = `http://localhost:${server.address().port}`;
const provider = new Provider(issuer, {
  clients: [{ client_id: "verifierd", client_secret: "a secret for this test", redirect_uris: [process.argv[2]] }],
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  findAccount: (_, login) => ({
    accountId: login,
    claims: () => ({ sub: login, email: `${login}@example.com`, email_verified: true, groups: login.split("+").slice(1) }),
  }),
});

// The development pages import a font from the internet, which the browser must not ask for.
provider.use(async (ctx, next) => {
  await next();
  ctx.set("Content-Security-Policy", "style-src 'unsafe-inline'");
});
server.on("request", provider.callback());
console.log(`issuer ${issuer}`);
