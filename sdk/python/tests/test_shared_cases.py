"""Runs the table of cases that the Go and TypeScript clients run too."""

import asyncio
import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support import REPOSITORY
from verifierd import AsyncVerifier, Refused, Rejected, Verifier, VerifierdError

TABLE = json.loads((REPOSITORY / "client/testdata/verify-cases.json").read_bytes())


class Scripted(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], request["idempotency_key"]))
        answer = self.server.answers[min(len(self.server.seen), len(self.server.answers)) - 1]
        if answer.get("fault") == "drop":
            return
        body = json.dumps(TABLE["bodies"][answer["json"]]) if "json" in answer else answer.get("text", "")
        self.send_response(answer["status"])
        for name, value in {**answer.get("headers", {}), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2 if answer.get("fault") == "cut" else None].encode())


@pytest.fixture(scope="module")
def server():
    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def blocking(url, attempts, bundle):
    with Verifier(url, "token", attempts=attempts) as verifier:
        return verifier.verify(bundle, "x")


def under_asyncio(url, attempts, bundle):
    async def verify():
        async with AsyncVerifier(url, "token", attempts=attempts) as verifier:
            return await verifier.verify(bundle, "x")

    return asyncio.run(verify())


@pytest.mark.parametrize("verify", [blocking, under_asyncio])
@pytest.mark.parametrize("case", TABLE["cases"], ids=lambda case: case["name"])
def test_case(server, case, verify):
    server.answers = case["answers"]
    server.seen = []
    try:
        verdict = verify(
            f"http://127.0.0.1:{server.server_port}", case["attempts"], TABLE["bundles"][case["bundle"]]
        )
        got = {"outcome": "accepted", **({"repeated": True} if verdict.get("replayed") else {})}
    except Rejected as rejection:
        got = {"outcome": "rejected", "reason": rejection.reason, "position": rejection.position}
    except Refused as refusal:
        got = {"outcome": "refused", "status": refusal.status}
    except VerifierdError:
        got = {"outcome": "unknown"}
    assert {**got, "requests": len(server.seen)} == case["want"]
    [(path, authorization, key)] = set(server.seen)
    assert (path, authorization) == ("/verify", "Bearer token")
    assert key


def test_a_server_without_tls_is_not_retried(server, monkeypatch):
    monkeypatch.setattr("random.uniform", lambda *_: pytest.fail("it paused to retry"))
    monkeypatch.setattr(
        Scripted, "handle", lambda self: (self.rfile.read1(), self.wfile.write(b"HTTP/1.0 400 \r\n\r\n"))
    )
    with pytest.raises(VerifierdError, match="no answer from the verifier"):
        blocking(f"https://127.0.0.1:{server.server_port}", 5, TABLE["bundles"]["root"])


def test_a_certificate_must_be_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("random.uniform", lambda *_: pytest.fail("it paused to retry"))
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", "key", "-out", "crt"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.answers = [{"status": 200, "json": "accept"}]
        server.seen = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}"
        for verify in (blocking, under_asyncio):
            with pytest.raises(VerifierdError, match="CERTIFICATE_VERIFY_FAILED"):
                verify(url, 5, TABLE["bundles"]["root"])
        with Verifier(url, "token", tls=ssl.create_default_context(cafile=tmp_path / "crt")) as verifier:
            assert verifier.verify(TABLE["bundles"]["root"], "x")["accepted"]
        server.shutdown()
