import asyncio
import hashlib
import json
import socket
import threading

import httpx
import pytest
import uvicorn

from verifierd import AsyncVerifier
from verifierd.asgi import VerifyMiddleware


async def echo(scope, receive, send):
    headers = {name.decode(): value.decode() for name, value in scope["headers"]}
    seen = {"body": (await receive())["body"].decode(), "verdict": scope["verifierd.verdict"], **headers}
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": json.dumps(seen).encode()})


@pytest.fixture(scope="module")
def client():
    app = VerifyMiddleware(echo, expect={"deployer": "acme"}, max_bytes=50_000)
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        with httpx.Client(
            base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False, timeout=60
        ) as client:
            yield client
        server.should_exit = True
        thread.join()


def test_the_application_gets_the_signed_bytes_once(client, acme):
    message = {**acme.sign("desk", {"a": 1, "b": 2}), "output_json": {"b": 2.0, "a": 1}}
    seen = client.post("/", json=message, headers={"Content-Encoding": "gzip", "Idempotency-Key": "k"}).json()
    assert (seen["body"], seen["content-length"]) == ('{"a":1,"b":2}', "13")
    assert seen["idempotency-key"] == seen["verdict"]["id"]
    assert "content-encoding" not in seen
    again = client.post("/", json=message)
    assert (again.status_code, again.headers["content-type"]) == (422, "application/problem+json")
    assert "nonce_replayed" in again.text


def test_a_rejection_hides_what_is_expected(client, globex):
    response = client.post("/", json=globex.sign("desk", "x"))
    assert response.status_code == 422
    assert "acme" not in response.text


def test_a_bad_body_is_refused_and_spends_nothing(client, acme):
    message = acme.sign("desk", "x")
    bundle = message["bundle"]
    for body in [
        [],
        {"output": "x"},
        {"bundle": bundle},
        {"bundle": {}, "output": "x"},
        {"bundle": {**bundle, "extra": 1}, "output": "x"},
        {"bundle": {**bundle, "auxiliary_chains": 1}, "output": "x"},
        {"bundle": bundle, "output": 1},
        {"bundle": bundle, "output": "\ud800"},
        {"bundle": bundle, "output_base64": "e!A=="},
        {"bundle": bundle, "output_json": None},
        {**message, "output_base64": "eA=="},
        {**message, "output_salt": 1},
        {**message, "idempotency_key": "k"},
    ]:
        assert client.post("/", content=json.dumps(body)).status_code == 400, body
    for text in ["", "[" * 40_000, '{"output": "y", ' + json.dumps(message)[1:]]:
        assert client.post("/", content=text).status_code == 400
    assert client.post("/", content=b" " * 50_001).status_code == 413
    assert client.post("/", json=message).json()["body"] == "x"


def test_a_segment_does_not_pass_for_a_whole_output(client, acme):
    with acme.turn("desk", "Tell me.") as turn:
        response = client.post("/", content=next(turn.stream(["Approved", " in part"])))
    assert (response.status_code, "one segment" in response.text) == (400, True)


@pytest.mark.parametrize("is_concealed", [False, True])
def test_a_signed_request_must_be_this_request(client, acme, is_concealed):
    target = "/a%2Fb?notify=1"
    request = {"method": "PUT", "content_type": "text/csv", "target": target, "idempotency_key": "k"}
    salt = b""
    if is_concealed:
        salt = bytes(range(32))
        digest = hashlib.sha256(request.pop("target").encode()).digest()
        request["target_hash"] = hashlib.sha256(salt + digest).hexdigest()
    message = acme.sign("desk", salt + b"x", attributes={"verifierd.http_request": request})
    for method, other in [("POST", target), ("PUT", "/a/b?notify=1"), ("PUT", "/a%2Fb")]:
        assert client.request(method, other, json=message).status_code == 403
    seen = client.put(target, json=message).json()
    assert (seen["body"], seen["content-type"]) == ("x", "text/csv")
    assert seen["idempotency-key"] == hashlib.sha256(b"acme\nk").hexdigest()

    stricter = acme.sign("desk", salt + b"x", attributes={"verifierd.http_request": {**request, "host": "h"}})
    assert client.put(target, json=stricter).status_code == 400


def test_nothing_passes_without_a_verdict(acme):
    async def first_event(scope, body):
        sent = asyncio.Queue()
        received = asyncio.Queue()
        received.put_nowait({"type": "http.request", "body": body})
        async with AsyncVerifier(token="wrong") as verifier:
            await VerifyMiddleware(None, verifier)(scope, received.get, sent.put)
        return sent.get_nowait()

    body = json.dumps(acme.sign("desk", "x")).encode()
    assert asyncio.run(first_event({"type": "http"}, body))["status"] == 503
    assert asyncio.run(first_event({"type": "websocket"}, body))["type"] == "websocket.close"
