import asyncio
import json
import uuid
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from verifierd import AsyncSigner, AsyncVerifier, Rejected, Truncated, VerifierdError, _http


def lines_of(signer, chunks, gather_seconds=0):
    with signer.turn("writer", "Tell me.") as turn:
        return list(turn.stream(chunks, gather_seconds=gather_seconds))


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def read_until(error, verifier, chunks, match=None, **options):
    released = []
    with pytest.raises(error, match=match):
        for segment in verifier.read_stream(chunks, **options):
            released.append(segment)
    return released


@settings(max_examples=25)
@given(text=st.text("aé€😀", max_size=8), written=st.integers(1, 5), read=st.integers(1, 5000))
def test_no_character_is_split(acme, verifier, text, written, read):
    wire = b"".join(lines_of(acme, pieces(text.encode(), written)))
    assert "".join(each.decode() for each in verifier.read_stream(pieces(wire, read))) == text


def test_bytes_that_are_not_text_and_large_chunks_arrive_whole(acme, verifier):
    assert b"".join(verifier.read_stream(lines_of(acme, [b"\x80\xff", b"\xf0"]))) == b"\x80\xff\xf0"
    text = "€" * 800_000
    segments = [each.decode() for each in verifier.read_stream(lines_of(acme, [text]))]
    assert len(segments) == 4
    assert "".join(segments) == text


def test_small_chunks_are_gathered_and_later_lines_are_short(acme, verifier):
    lines = lines_of(acme, "abcdef", gather_seconds=3600)
    assert [next(iter(json.loads(line))) for line in lines] == ["bundle", "receipt"]
    assert list(verifier.read_stream(lines)) == [b"a", b"bcdef"]


def test_a_stream_is_read_as_relays_write_it(acme, verifier):
    wire = b"\xef\xbb\xbf" + b"\r\n\r\n".join(line.strip() for line in lines_of(acme, "ab"))
    assert b"".join(verifier.read_stream([wire])) == b"ab"


def test_a_cut_stream_raises(acme, verifier):
    assert read_until(Truncated, verifier, []) == []
    assert read_until(Truncated, verifier, lines_of(acme, "ab")[:2]) == [b"a", b"b"]
    assert read_until(Truncated, verifier, [b"".join(lines_of(acme, "ab"))[:-9]]) == [b"a", b"b"]


def test_a_source_that_fails_gets_no_final_segment(acme, verifier):
    lines = []
    with suppress(ZeroDivisionError), acme.turn("writer", "Tell me.") as turn:
        for line in turn.stream((str(1 // each) for each in (1, 0)), gather_seconds=0):
            lines.append(line)
    assert read_until(Truncated, verifier, lines) == [b"1"]


def test_only_accepted_segments_of_one_session_are_released(acme, verifier):
    first, second, last = lines_of(acme, "ab")
    changed = json.dumps({**json.loads(second), "output_base64": "eA=="}).encode() + b"\n"
    assert read_until(Rejected, verifier, [first, changed, last], "output_mismatch") == [b"a"]

    first, _, last = lines_of(acme, "ab")
    assert read_until(VerifierdError, verifier, [first, last], "another index") == [b"a"]

    # The verifier would accept this segment, since this consumer has its session open.
    mine, theirs = lines_of(acme, "ab"), lines_of(acme, "xy")
    assert next(verifier.read_stream(theirs)) == b"x"
    assert read_until(VerifierdError, verifier, [mine[0], theirs[1]], "another stream") == [b"a"]

    whole = json.dumps(acme.sign("writer", "x")).encode() + b"\n"
    assert read_until(VerifierdError, verifier, [whole], "not a segment") == []
    assert read_until(Rejected, verifier, lines_of(acme, "a"), expect={"deployer": "globex"}) == []
    assert (
        read_until(VerifierdError, verifier, iter(lambda: b"x" * 100, b""), "over", max_line_bytes=999) == []
    )


@given(line=st.binary() | st.sampled_from([b"[]", b'{"receipt":1}', b'{"bundle":{"chain":7},"output":""}']))
def test_junk_releases_nothing(verifier, line):
    assert read_until(VerifierdError, verifier, [line + b"\n"]) == []


def test_the_final_segment_depends_on_all_that_was_joined(acme, globex, verifier):
    def chunks():
        yield "a"
        turn.join(acme.sign("source", "late")["bundle"])
        yield "b"

    with acme.turn("writer", "Tell me.") as turn:
        turn.join(globex.sign("source", "early")["bundle"])
        lines = list(turn.stream(chunks(), gather_seconds=0))
    assert b"".join(verifier.read_stream(lines)) == b"ab"
    assert len(turn.bundle["chain"][-1]["payload"]["depends_on"]) == 2


@pytest.mark.parametrize("is_forgotten", [False, True])
def test_ancestors_are_sent_once_unless_the_verifier_forgets_them(acme, verifier, monkeypatch, is_forgotten):
    lines = lines_of(acme, "ab")
    sent = []
    request = _http.Service.request

    def record(self, path, body, output):
        sent.append(len(body["bundle"]["chain"]))
        if is_forgotten and len(sent) == 2:
            body["ancestors"] = {**body["ancestors"], "verdict_id": str(uuid.uuid4())}
        return request(self, path, body, output)

    monkeypatch.setattr(_http.Service, "request", record)
    assert b"".join(verifier.read_stream(lines)) == b"ab"
    assert sent == ([2, 1, 2, 1] if is_forgotten else [2, 1, 1])


def test_a_joined_source_is_judged_when_it_arrives(acme, globex, verifier):
    def chunks():
        yield "a"
        turn.join(globex.sign("source", "late")["bundle"])

    with acme.turn("writer", "Tell me.") as turn:
        lines = list(turn.stream(chunks()))
    expect = {"allowed_deployers": ["acme"]}
    assert read_until(Rejected, verifier, lines, "expectation_failed", expect=expect) == [b"a"]


def test_a_stream_under_asyncio():
    async def emit(*chunks):
        for chunk in chunks:
            yield chunk

    async def main():
        async with AsyncSigner() as signer, AsyncVerifier() as verifier:
            async with signer.turn("writer", "Tell me.") as turn:
                lines = turn.stream(emit(b"a\xc3", b"\xa9"), gather_seconds=0)
                assert [each async for each in verifier.read_stream(lines)] == [b"a", "é".encode(), b""]
            with pytest.raises(Truncated):
                await anext(verifier.read_stream(emit()))

    asyncio.run(main())
