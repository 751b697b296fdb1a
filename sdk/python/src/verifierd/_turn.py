"""Turns. Each holds a lock while it signs a step, because two steps under one parent would fork it."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from typing_extensions import Unpack

from ._http import AsyncConnection, Connection, Plan
from ._message import Message
from ._sidecar_types import Bundle, Delegation
from ._steps import FAILED, Call, CallOptions, DelegationOptions, Steps, failure_text
from ._stream import GATHER_SECONDS, Segmenter

T = TypeVar("T")


def _require_allowed(call: Call, tool: str) -> None:
    if not call.is_allowed:
        raise PermissionError(f"the policy denied the call to {tool!r}")


def _require_finished(output: object) -> None:
    if inspect.isawaitable(output) or inspect.isgenerator(output) or inspect.isasyncgen(output):
        raise TypeError(f"the tool returned a {type(output).__name__}, so it has no result to sign yet")


class Turn:
    """One exchange of an agent: an input, tool calls and their results, and an output.

    `Signer.turn` opens it. Any number of threads may use it. A step that raises is not recorded.
    """

    def __init__(self, connection: Connection, steps: Steps) -> None:
        self.salts = steps.salts
        """The salts of the input, the arguments and the results, by receipt id. No receipt has them."""
        self._connection = connection
        self._steps = steps
        self._lock = threading.RLock()
        self._after_step: Callable[[], None] = lambda: None
        """Lets a framework store each step or join before the caller acts on it."""

    @property
    def bundle(self) -> Bundle:
        """The bundle that ends in the latest step."""
        with self._lock:
            return self._steps.bundle()

    def call(
        self, tool: str, arguments: Mapping[str, object] | None = None, **options: Unpack[CallOptions]
    ) -> Call:
        """Records a tool call, before the tool runs. Unless it is denied, it needs a `result`."""
        return self._run(self._steps.call(tool, arguments, options))

    def result(self, call: Call, output: object, *, status: int = 200) -> None:
        """Records what a call returned."""
        self._run(self._steps.result(call, output, status))

    def fail_open_calls(self, cause: str) -> None:
        """Records a failure for each call that has no result, such as one that was abandoned."""
        self._run(self._steps.fail_open_calls(cause))

    def run(
        self,
        tool: str,
        function: Callable[..., T],
        arguments: Mapping[str, object] | None = None,
        **options: Unpack[CallOptions],
    ) -> T:
        """Records a call, runs `function(**arguments)`, and records what it returned or raised.

        If the policy's decision is `deny`, it records the call and raises PermissionError.
        """
        if inspect.iscoroutinefunction(function):
            raise TypeError("an async tool needs the turn of an AsyncSigner, or `call` and `result`")
        call = self.call(tool, arguments, **options)
        _require_allowed(call, tool)
        try:
            output = function(**(arguments or {}))
            _require_finished(output)
        except BaseException as error:
            self.result(call, failure_text(error), status=FAILED)
            raise
        self.result(call, output)
        return output

    def delegate(
        self, deployer: str, system_id: str, task: object, **options: Unpack[DelegationOptions]
    ) -> Delegation:
        """Returns the delegation to send to another agent with the task. Keep it for `join`."""
        return self._run(self._steps.delegate(deployer, system_id, task, options))

    def join(self, bundle: Bundle, delegation: Delegation | None = None) -> None:
        """Makes the next receipt depend on a bundle whose output the agent used.

        Given a delegation, the bundle must answer it. If it does not, no further receipt is signed.
        """
        with self._lock:
            self._steps.join(bundle, delegation)
            self._after_step()

    def output(self, output: object) -> Message:
        """Signs the answer, which is bytes, text or JSON, and returns the message to send."""
        return self._run(self._steps.output(output))

    def stream(
        self, chunks: Iterable[str | bytes], *, gather_seconds: float = GATHER_SECONDS
    ) -> Iterator[bytes]:
        """Signs the answer as it is produced, and yields a line of NDJSON for each segment.

        A chunk that comes within `gather_seconds` of the last segment waits for a later chunk. The
        final segment is signed only if `chunks` ends without an exception.
        """
        segmenter = Segmenter(gather_seconds)
        is_first = True
        for chunk in chunks:
            for content in segmenter.add(chunk):
                yield self._run(self._steps.segment(content, is_first=is_first, is_final=False))
                is_first = False
        yield self._run(self._steps.segment(bytes(segmenter.rest), is_first=is_first, is_final=True))

    def _run(self, plan: Plan[T]) -> T:
        with self._lock:
            outcome = self._connection.run(plan)
            self._after_step()
            return outcome


class AsyncTurn:
    """`Turn` for asyncio. `AsyncSigner.turn` opens it, and any number of tasks may use it."""

    def __init__(self, connection: AsyncConnection, steps: Steps) -> None:
        self.salts = steps.salts
        self._connection = connection
        self._steps = steps
        self._lock = asyncio.Lock()

    @property
    def bundle(self) -> Bundle:
        return self._steps.bundle()

    async def call(
        self, tool: str, arguments: Mapping[str, object] | None = None, **options: Unpack[CallOptions]
    ) -> Call:
        return await self._run(self._steps.call(tool, arguments, options))

    async def result(self, call: Call, output: object, *, status: int = 200) -> None:
        # The tool has run, so its result is recorded even if the caller is cancelled meanwhile.
        await asyncio.shield(self._run(self._steps.result(call, output, status)))

    async def fail_open_calls(self, cause: str) -> None:
        await self._run(self._steps.fail_open_calls(cause))

    async def run(
        self,
        tool: str,
        function: Callable[..., Awaitable[T]],
        arguments: Mapping[str, object] | None = None,
        **options: Unpack[CallOptions],
    ) -> T:
        """Is like `Turn.run`, for an async function. A cancelled tool is recorded as a failure."""
        call = await self.call(tool, arguments, **options)
        _require_allowed(call, tool)
        try:
            output = await function(**(arguments or {}))
            _require_finished(output)
        except BaseException as error:
            await self.result(call, failure_text(error), status=FAILED)
            raise
        await self.result(call, output)
        return output

    async def delegate(
        self, deployer: str, system_id: str, task: object, **options: Unpack[DelegationOptions]
    ) -> Delegation:
        return await self._run(self._steps.delegate(deployer, system_id, task, options))

    async def join(self, bundle: Bundle, delegation: Delegation | None = None) -> None:
        async with self._lock:
            self._steps.join(bundle, delegation)

    async def output(self, output: object) -> Message:
        return await self._run(self._steps.output(output))

    async def stream(
        self, chunks: AsyncIterable[str | bytes], *, gather_seconds: float = GATHER_SECONDS
    ) -> AsyncIterator[bytes]:
        segmenter = Segmenter(gather_seconds)
        is_first = True
        async for chunk in chunks:
            for content in segmenter.add(chunk):
                yield await self._run(self._steps.segment(content, is_first=is_first, is_final=False))
                is_first = False
        yield await self._run(self._steps.segment(bytes(segmenter.rest), is_first=is_first, is_final=True))

    async def _run(self, plan: Plan[T]) -> T:
        async with self._lock:
            return await self._connection.run(plan)
