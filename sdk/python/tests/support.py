"""What the tests share. They run under examples/with-services.sh, beside the real programs."""

import os
import re
import subprocess
import time
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
REPOSITORY = PACKAGE.parents[1]


def sidecar_of(deployer):
    return os.environ[f"{deployer}_URL"], os.environ[f"{deployer}_TOKEN"]


def payloads(bundle):
    """Returns the payload of each distinct receipt, those of the main chain first."""
    chains = [bundle["chain"], *bundle.get("auxiliary_chains", [])]
    return list({each["signature_hex"]: each["payload"] for chain in chains for each in chain}.values())


def events(bundle, kind):
    return [each["event"] for each in payloads(bundle) if each.get("event", {}).get("type") == kind]


def tool_outcomes(bundle):
    """Returns the sorted names and statuses of a bundle's tool calls."""
    statuses = {event["call_id"]: event["status"] for event in events(bundle, "tool_result")}
    return sorted(
        (each["tool"]["name"], statuses.get(each["call_id"])) for each in events(bundle, "tool_call")
    )


class OwnSidecar:
    """A sidecar with acme's key, which a test may stop and start."""

    def __init__(self, directory):
        self.directory = directory
        self.address = "127.0.0.1:0"
        (directory / "key").touch(0o600)
        (directory / "key").write_text(os.environ["ACME_KEY"])
        self.start()
        self.credentials = f"http://{self.address}", (directory / "token").read_text()

    def start(self):
        log = self.directory / "log"
        command = f"attest serve --deployer acme --key key --token-file token --listen {self.address}"
        environment = {"PATH": os.environ["PATH"]}
        with log.open("w") as file:
            self.process = subprocess.Popen(command.split(), cwd=self.directory, env=environment, stderr=file)
        while not (found := re.search(r"msg=listening.* url=http://(\S+)\s", log.read_text())):
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.01)
        self.address = found[1]

    def stop(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()
