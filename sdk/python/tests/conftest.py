import os

import hypothesis
import pytest

from support import OwnSidecar, sidecar_of
from verifierd import Signer, Verifier

os.environ["ATTEST_URL"], os.environ["ATTEST_TOKEN"] = sidecar_of("ACME")
# Whatever the developer's shell says, the frameworks must send no traces anywhere.
os.environ.update(LANGSMITH_TRACING_V2="false", OPENAI_AGENTS_DISABLE_TRACING="true")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def acme():
    with Signer() as signer:
        yield signer


@pytest.fixture(scope="session")
def globex():
    with Signer(*sidecar_of("GLOBEX")) as signer:
        yield signer


@pytest.fixture(scope="session")
def verifier():
    with Verifier() as verifier:
        yield verifier


@pytest.fixture
def own_sidecar(tmp_path):
    sidecar = OwnSidecar(tmp_path)
    yield sidecar
    sidecar.stop()
