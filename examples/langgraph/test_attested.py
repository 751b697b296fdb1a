"""Tests the wrapper against real sidecars and a real verifier: see ../with-services.sh."""

import hashlib
import json
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

from attested import JSON, AttestError, Message, Sidecar, Tool, Turn
from graph import TIDE_TABLE, build, forecaster, planner
from main import QUESTION, sidecar, verify

ACME, GLOBEX = sidecar("acme"), sidecar("globex")


def plan(grant: JSON | None = None) -> Message:
    return ACME.node(planner, reads=["in"], writes="out", grant=grant)({"in": QUESTION})["out"]


def forecast(at: Sidecar, message: Message) -> Message:
    return at.node(forecaster, reads=["in"], writes="out")({"in": message})["out"]


class WrapperTest(unittest.TestCase):
    def accepted_events(self, message: Message) -> list[JSON]:
        verdict = verify(message["bundle"], message["output"])
        self.assertTrue(verdict["accepted"], verdict)
        return [receipt["payload"]["event"] for receipt in message["bundle"]["chain"]]

    def test_the_writer_depends_on_the_other_branch(self) -> None:
        state = build(ACME, GLOBEX).invoke({"question": QUESTION})
        bundle = state["article"]["bundle"]
        self.assertEqual(bundle["auxiliary_chains"], [state["weather"]["bundle"]["chain"]])
        self.assertEqual(len(bundle["chain"][-2]["payload"]["depends_on"]), 1)
        self.accepted_events(state["article"])
        for secret in ("acct-4711", state["tides"]["grant"]):
            self.assertNotIn(secret, json.dumps(bundle))

    def test_tools_run_at_once_and_none_is_lost(self) -> None:
        count = 16
        together = threading.Barrier(count, timeout=60)

        def meet() -> str:
            return str(together.wait())

        turn = Turn(ACME, "agent", [QUESTION])
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(turn.call, [Tool(meet, "1", "any", "1")] * count))
        events = self.accepted_events(turn.close("done"))
        self.assertEqual(len(events), 2 * count + 2)
        self.assertEqual(events[-1]["tool_calls"], count)

    def test_a_failed_tool_is_on_record(self) -> None:
        turn = Turn(ACME, "agent", [QUESTION])
        with self.assertRaises(KeyError):
            turn.call(TIDE_TABLE, port="Atlantis", account="1")
        self.assertEqual(self.accepted_events(turn.close("No such port."))[2]["status"], 500)

    def test_the_salt_proves_the_arguments(self) -> None:
        turn = Turn(ACME, "agent", [QUESTION])
        turn.call(Tool(TIDE_TABLE.run, "1", "any", "1"), port="A Coruña", account="1")
        call = self.accepted_events(turn.close("done"))[1]
        salted = bytes.fromhex(turn.salts[call["call_id"]]) + '{"account":"1","port":"A Coruña"}'.encode()
        self.assertEqual(call["arguments_hash"], hashlib.sha256(salted).hexdigest())

    def test_the_salts_prove_the_input_and_the_result(self) -> None:
        turn = Turn(ACME, "agent", [QUESTION])
        result = turn.call(TIDE_TABLE, port="Brest", account="1")
        message = turn.close("done")
        self.accepted_events(message)
        salted = message["bundle"]["chain"][::2]
        contents = [QUESTION["output"], result]
        for receipt, content, salt in zip(salted, contents, turn.output_salts.values(), strict=True):
            digest = hashlib.sha256(content.encode()).digest()
            expected = hashlib.sha256(bytes.fromhex(salt) + digest).hexdigest()
            self.assertEqual(receipt["payload"]["output_hash"], expected)
            for secret in (salt, digest.hex()):
                self.assertNotIn(secret, json.dumps(message))

    def test_a_bad_token_is_refused_and_not_quoted(self) -> None:
        for token in ("", ACME.token + "\n"):
            with self.assertRaisesRegex(ValueError, "token is empty") as caught:
                Sidecar("acme", ACME.url, token)
            self.assertNotIn(ACME.token, str(caught.exception))

    def test_text_changed_between_nodes_is_refused(self) -> None:
        with self.assertRaisesRegex(AttestError, "not what 'planner' signed"):
            forecast(ACME, {**plan(), "output": "Atlantis"})

    def test_another_deployer_needs_a_grant(self) -> None:
        with self.assertRaisesRegex(AttestError, "403.*consent is required"):
            forecast(GLOBEX, plan())

    def test_a_grant_admits_one_run(self) -> None:
        granted = plan(grant={"deployer": "globex"})
        self.accepted_events(forecast(GLOBEX, granted))
        with self.assertRaisesRegex(AttestError, "403.*used up"):
            forecast(GLOBEX, granted)

    def test_a_sibling_at_home_leaves_the_grant_alone(self) -> None:
        granted = plan(grant={"deployer": "globex"})
        self.accepted_events(forecast(ACME, granted))
        self.accepted_events(forecast(GLOBEX, granted))

    def test_a_wrong_token_is_named(self) -> None:
        with self.assertRaisesRegex(AttestError, "401.*token"):
            forecast(Sidecar("acme", ACME.url, GLOBEX.token), QUESTION)
