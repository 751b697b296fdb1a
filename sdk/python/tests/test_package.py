"""Installs the package outside the checkout, and runs the README's examples with that copy."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from support import PACKAGE

BUILDER = os.environ.get("WHEEL_BUILDER", sys.executable)
BLOCKS = re.findall(r"^```python\n(.*?)^```", (PACKAGE / "README.md").read_text("utf-8"), re.M | re.S)
FRAMEWORK = "langgraph" if find_spec("langgraph") else "agents"

# The README calls a real model, so this gives the SDK a scripted one as its default.
SCRIPTED_MODEL = """
import agents, test_openai_agents as script
model = script.ScriptedModel([script.calls("high_tide", port="Brest")], script.says("At 06:12."))
agents.MultiProvider.get_model = lambda *_: model
"""


def run(*command, cwd, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.check_output(command, cwd=cwd, env=inherited | environment, text=True)


def install(python, source, directory):
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", "site"]
    run(python, "-m", "pip", "install", *options, source, cwd=directory)
    site = directory / "site"
    assert (site / "verifierd" / "py.typed").exists()
    found = run(
        sys.executable, "-c", "import verifierd; print(verifierd.__file__)", cwd=directory, PYTHONPATH=site
    )
    assert found.startswith(str(site))
    return site


def test_the_readme_runs_on_the_wheel(tmp_path):
    # This builds the source archive, and the wheel from that.
    run(BUILDER, "-m", "build", "--no-isolation", "--outdir", tmp_path, PACKAGE, cwd=tmp_path)
    site = install(sys.executable, *tmp_path.glob("*.whl"), tmp_path)
    other = "agents" if FRAMEWORK == "langgraph" else "langgraph"
    blocks = [block for block in BLOCKS if f"from {other}" not in block]
    assert any(f"from {FRAMEWORK}" in block for block in blocks)
    script = "\n".join([SCRIPTED_MODEL if FRAMEWORK == "agents" else "", *blocks])
    (tmp_path / "readme.py").write_text(script, "utf-8")
    printed = run(sys.executable, "readme.py", cwd=tmp_path, PYTHONPATH=f"{site}:{PACKAGE / 'tests'}")
    assert printed.splitlines() == re.findall(r"# prints: (.*)", script)


def test_it_installs_from_a_git_url(tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(PACKAGE, clone / "sdk/python", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the package"]):
        run(*git, *arguments, cwd=clone)
    install(BUILDER, f"git+{clone.as_uri()}#subdirectory=sdk/python", tmp_path)


@pytest.mark.parametrize("block", [block for block in BLOCKS if "# added" in block])
def test_a_graph_is_signed_and_verified_in_five_added_lines(block):
    ours = [line for line in block.splitlines() if re.search("verifierd|Verifier|attest|signed", line)]
    assert ours == [line for line in block.splitlines() if "# added" in line]
    assert len(ours) <= 5
