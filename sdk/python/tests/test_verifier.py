import hashlib
import itertools
import json
import os
import pickle

import httpx
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from support import REPOSITORY
from verifierd import Refused, Rejected, Verifier, output_of
from verifierd._message import receipt_id

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53), 2**53)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@pytest.mark.parametrize("output", [b"\x00\xff", b"", "", "A Coruña\r\n", {"b": 1.0, "a": [None]}, 0, None])
def test_an_output_is_accepted_once(acme, verifier, output):
    message = json.loads(json.dumps(acme.sign("writer", output)))
    with pytest.raises(Rejected) as caught:
        verifier.verify(message["bundle"], "something else")
    rejection = pickle.loads(pickle.dumps(caught.value))
    assert (rejection.reason, rejection.position, rejection.verdict["accepted"]) == (
        "output_mismatch",
        0,
        False,
    )
    assert verifier.verify(message["bundle"], output)["accepted"]
    with pytest.raises(Rejected, match="nonce_replayed"):
        verifier.verify(message["bundle"], output_of(message))


def test_expectations_and_idempotency_keys(acme, verifier):
    bundle = acme.sign("writer", "x")["bundle"]
    with pytest.raises(Rejected, match="expectation_failed"):
        verifier.verify(bundle, "x", expect={"deployer": "globex"})
    for mistake in ({"deployr": "acme"}, {"deployer": None}):
        with pytest.raises(Refused, match="deploy"):
            verifier.verify(bundle, "x", expect=mistake)
    key = os.urandom(8).hex()
    first, again = (verifier.verify(bundle, "x", idempotency_key=key) for _ in range(2))
    assert again == {**first, "replayed": True}
    assert "replayed" not in first


@pytest.mark.parametrize("size", [3, 15 << 20])
def test_an_output_can_be_retained(acme, verifier, size):
    output = b"\xff" * size
    bundle = acme.sign("writer", output)["bundle"]
    assert verifier.verify(bundle, output, retain=True, expect={"deployer": "acme"})["accepted"]


@settings(max_examples=40)
@given(value=json_values)
@example(
    value=[-0.0, 1e21, 1e20, 10**21, 1e-6, 1e-7, 5e-324, 2.0**63, 1.5e16, {"\uff21": 1, "😀": "\x7f\x1f"}]
)
def test_json_is_canonicalized_as_the_sidecar_does(acme, value):
    theirs = httpx.post(
        os.environ["ATTEST_URL"] + "/sign",
        headers={"Authorization": "Bearer " + os.environ["ATTEST_TOKEN"]},
        json={"system_id": "s", "output_json": [value]},
        trust_env=False,
        verify=False,  # The URL is http, and loading certificates is slow.
    ).json()["receipt"]["payload"]["output_hash"]
    assert hashlib.sha256(output_of(acme.sign("s", [value]))).hexdigest() == theirs


def test_receipt_ids_are_those_of_the_shared_vectors():
    versions = set()
    for path in (REPOSITORY / "testdata/vectors").glob("*.ndjson"):
        steps = [step for line in path.read_bytes().splitlines() for step in json.loads(line)["steps"]]
        for step in (step for step in steps if step["reason"] is None):
            for parent, child in itertools.pairwise(step["request"]["bundle"]["chain"]):
                if expected := child["payload"]["chain_proof"]["prev_hash"]:
                    assert receipt_id(parent["payload"]) == expected.lower()
                    versions.add(parent["payload"]["schema_version"])
    assert versions == {"v2", "v2-jcs"}


@pytest.mark.parametrize("output", [2**53 + 1, 10**400, float("nan"), float("inf"), {1: 2}, {"a"}, "\ud800"])
def test_what_json_would_change_is_refused(acme, output):
    with pytest.raises((TypeError, ValueError)):
        acme.sign("writer", output)


def test_settings_are_read_as_people_save_them(acme):
    url, token = os.environ["VERIFIERD_URL"], os.environ["VERIFIERD_TOKEN"]
    with Verifier(f" {url}/\r\n", f'\ufeff"{token}"\r\n') as verifier:
        assert verifier.verify(acme.sign("writer", "x")["bundle"], "x")["accepted"]


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("", "t"),
        ("localhost:8080", "t"),
        ("http://u:secret@127.0.0.1", "t"),
        ("http://127.0.0.1:secret", "t"),
        ("http://127.0.0.1?a", "t"),
        ("http://127.0.0.1", " "),
        ("http://127.0.0.1", "secret\nb"),
    ],
)
def test_settings_that_cannot_work_are_refused_and_not_quoted(url, token):
    with pytest.raises(ValueError) as caught:
        Verifier(url, token)
    assert "secret" not in str(caught.value)
