"""The package's exceptions. Each keeps its arguments in `args`, so that it can be pickled."""

from ._verifier_types import Verdict


class VerifierdError(Exception):
    """An output was not accepted, or a step was not signed.

    Unless it is a `Rejected`, the caller has learned nothing about the chain, and the leaf may or
    may not have been spent.
    """


class Rejected(VerifierdError):
    """The verifier rejected the output. `position` is the index of the receipt that failed."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict
        self.reason = verdict["reason"]
        self.position = verdict.get("position")

    def __str__(self) -> str:
        return f"rejected: {self.reason}: {self.verdict.get('detail')}"


class Refused(VerifierdError):
    """The verifier or the sidecar answered with an HTTP error, and gave no verdict or receipt."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(status, detail)
        self.status = status
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.detail} (status {self.status})"


class Truncated(VerifierdError):
    """A stream ended before its final segment."""
