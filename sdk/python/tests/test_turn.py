import asyncio
import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import events, sidecar_of, tool_outcomes
from verifierd import AsyncSigner, AsyncVerifier, Refused, Rejected, Signer, VerifierdError, _http

DENY = {"id": "read-only", "version": "1", "decision": "deny"}


def test_threads_share_one_chain(acme, verifier):
    together = threading.Barrier(16, timeout=60)
    with acme.turn("desk", "Hello.") as turn, ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: turn.run("meet", together.wait), range(16)))
        bundle = turn.output("Done.")["bundle"]
    verifier.verify(bundle, "Done.")
    assert tool_outcomes(bundle) == [("meet", 200)] * 16


def test_tasks_share_one_chain_and_a_cancelled_tool_is_recorded(verifier):
    async def main():
        started = asyncio.Event()

        async def hang():
            started.set()
            await asyncio.Event().wait()

        async with AsyncSigner() as signer, signer.turn("desk", "Hello.") as turn:
            hanging = asyncio.create_task(turn.run("hang", hang))
            await asyncio.gather(*(turn.run("wait", started.wait) for _ in range(16)))
            hanging.cancel()
            await asyncio.gather(hanging, return_exceptions=True)
            return (await turn.output("Done."))["bundle"]

    bundle = asyncio.run(main())
    verifier.verify(bundle, "Done.")
    assert tool_outcomes(bundle) == [("hang", 500), *[("wait", 200)] * 16]


def test_failed_and_denied_tools_are_recorded(acme, verifier):
    with acme.turn("desk", "Hello.") as turn:
        with pytest.raises(ZeroDivisionError):
            turn.run("divide", lambda by: 1 / by, {"by": 0})
        with pytest.raises(PermissionError):
            turn.run("erase", lambda: pytest.fail("a denied tool ran"), policy=DENY)
        with pytest.raises(TypeError, match="async tool"):
            turn.run("sleep", asyncio.sleep)
        turn.run("odd", lambda id: {"set": {id}, "nan": float("nan"), "text": "\ud800"}, {"id": 2**64 + 1})
        bundle = turn.output("No.")["bundle"]
    verifier.verify(bundle, "No.")
    assert tool_outcomes(bundle) == [("divide", 500), ("erase", None), ("odd", 200)]


def test_a_turn_needs_its_results_and_ends_with_its_block(acme):
    with pytest.raises(Refused, match="result"), acme.turn("desk", "Hello.") as turn:
        turn.call("search")
        turn.output("Too soon.")
    assert tool_outcomes(turn.bundle) == [("search", 500)]
    with pytest.raises(VerifierdError, match="closed"):
        turn.output("Too late.")


def test_salts_prove_what_no_receipt_shows(verifier):
    kept = []
    with Signer(on_salt=lambda *each: kept.append(each)) as signer, signer.turn("desk", "my secret") as turn:
        verifier.verify(turn.bundle, "my secret", output_salt=kept[0][1], expect={"event": "input"})
        call = turn.call("search", {"word": "secret"})
        turn.result(call, {"found": "secret"})
        verifier.verify(
            turn.bundle, {"found": "secret"}, output_salt=kept[2][1], expect={"event": "tool_result"}
        )
    assert [content for *_, content in kept] == [b"my secret", b'{"word":"secret"}', b'{"found":"secret"}']
    assert turn.salts == {receipt_id: salt for receipt_id, salt, _ in kept}
    salted = hashlib.sha256(bytes.fromhex(call.arguments_salt) + kept[1][2]).hexdigest()
    assert events(turn.bundle, "tool_call")[0]["arguments_hash"] == salted
    assert "secret" not in json.dumps(turn.bundle)


def test_a_step_sends_and_receives_no_more_as_the_turn_grows(acme, monkeypatch):
    sizes = []
    perform = _http.Connection._perform

    def measure(self, request):
        response = perform(self, request)
        sizes.append(len(request.content) + len(response.content))
        return response

    monkeypatch.setattr(_http.Connection, "_perform", measure)
    with acme.turn("desk", "Hello.") as turn:
        for _ in range(50):
            turn.run("search", dict)
        turn.output("Done.")
    assert len(sizes) == 102
    assert max(sizes[1:]) < 2000


def answer(globex, verifier, delegation, task="Write."):
    expect = {"parent_deployer": "acme"}
    with globex.turn("writer", task, delegation=delegation, verifier=verifier, expect=expect) as turn:
        return turn.output("Written.")["bundle"]


def test_a_delegated_task_runs_once_and_only_its_answer_joins(acme, globex, verifier):
    with acme.turn("editor", "Publish.") as turn:
        delegation, other = (turn.delegate("globex", "writer", "Write.") for _ in range(2))
        with pytest.raises(Refused, match="task"):
            answer(globex, verifier, delegation, "Erase.")
        written = answer(globex, verifier, delegation)
        with pytest.raises(Rejected, match="nonce_replayed"):
            answer(globex, verifier, delegation)
        turn.join(written, delegation)
        assert verifier.verify(turn.output("Out.")["bundle"], "Out.")["joined_deployers"] == ["globex"]

    with acme.turn("editor", "Publish.") as turn:
        turn.join(written, other)
        for _ in range(2):
            with pytest.raises(Refused, match="answer"):
                turn.output("Out.")


def test_a_task_is_never_left_unverified(acme, globex, verifier):
    with acme.turn("editor", "Publish.") as turn:
        delegation = turn.delegate("globex", "writer", "Write.")
    with pytest.raises(ValueError, match="no delegation"):
        answer(globex, verifier, None)
    for wrong in (None, AsyncVerifier()):
        with pytest.raises(ValueError, match="needs verifier=Verifier"):
            answer(globex, wrong, delegation)


def test_a_delegation_under_asyncio(verifier):
    async def main():
        async with (
            AsyncSigner() as acme,
            AsyncSigner(*sidecar_of("GLOBEX")) as globex,
            AsyncVerifier() as theirs,
        ):
            plan = await acme.sign("planner", "Plan.")
            async with acme.turn("editor", "Publish.", parent=plan["bundle"]) as turn:
                delegation = await turn.delegate("globex", "writer", "Write.")
                async with globex.turn("writer", "Write.", delegation=delegation, verifier=theirs) as child:
                    await turn.join((await child.output("Written."))["bundle"], delegation)
                with pytest.raises(Rejected, match="nonce_replayed"):
                    await globex.turn("writer", "Write.", delegation=delegation, verifier=theirs).__aenter__()
                return await turn.output("Out.")

    assert verifier.verify(asyncio.run(main())["bundle"], "Out.")["joined_deployers"] == ["globex"]


def test_every_kind_of_step_survives_a_restart(own_sidecar, globex, verifier):
    def restarting(*chunks):
        for chunk in chunks:
            own_sidecar.restart()
            yield chunk

    with Signer(*own_sidecar.credentials) as signer, signer.turn("desk", "Hello.") as turn:
        own_sidecar.restart()
        delegation = turn.delegate("globex", "writer", "Write.")
        turn.join(answer(globex, verifier, delegation), delegation)
        own_sidecar.restart()
        call = turn.call("search")
        own_sidecar.stop()
        later = threading.Timer(0.2, own_sidecar.start)
        later.start()
        turn.result(call, "found")
        later.join()
        lines = list(turn.stream(restarting("a", "b"), gather_seconds=0))
    assert list(verifier.read_stream(lines)) == [b"a", b"b", b""]
    assert tool_outcomes(turn.bundle) == [("search", 200)]


def test_a_wrong_token_and_a_dead_sidecar_are_named(own_sidecar):
    with pytest.raises(Refused, match=r"token.*401"):
        Signer(own_sidecar.credentials[0], "wrong").sign("desk", "x")
    own_sidecar.stop()
    with pytest.raises(VerifierdError, match="no answer from the sidecar"):
        Signer(*own_sidecar.credentials, attempts=1).sign("desk", "x")


def test_a_tool_that_has_not_run_yet_is_no_success(acme):
    with acme.turn("desk", "When?") as turn:
        with pytest.raises(TypeError, match="generator"):
            turn.run("lazy", lambda: (each for each in "ab"))
        assert tool_outcomes(turn.bundle) == [("lazy", 500)]


def test_an_unset_term_is_refused(acme):
    with acme.turn("desk", "When?") as turn, pytest.raises(TypeError, match="allowed_tools is None"):
        turn.delegate("globex", "writer", "Write.", terms={"allowed_tools": None})
