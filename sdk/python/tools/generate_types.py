"""Writes the package's request and answer types from the two OpenAPI descriptions.

With --check it writes nothing, and fails if a file is stale.
"""

import json
import sys
from pathlib import Path
from typing import Any

import yaml

PACKAGE = Path(__file__).resolve().parents[1]
REPOSITORY = PACKAGE.parents[1]
SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}


class Module:
    """The TypedDicts for some of a description's schemas, and for all that those refer to."""

    def __init__(self, source: str, roots: list[str], imported: dict[str, str]) -> None:
        self.source = source
        self.imported = imported
        self.schemas = yaml.safe_load((REPOSITORY / source).read_bytes())["components"]["schemas"]
        self.classes: dict[str, str] = {}
        for root in roots:
            self.annotation(self.schemas[root], root)

    def annotation(self, schema: dict[str, Any], name: str) -> str:
        """Returns a schema's type. If that needs a class, the class gets the given name."""
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            return name if name in self.imported else self.annotation(self.schemas[name], name)
        if schema.keys() & {"allOf", "anyOf", "oneOf"}:
            sys.exit(f"{self.source}: {name} combines schemas, which this generator cannot translate")
        if "properties" in schema:
            # An object is nullable only so that null can stand for an absent member.
            self.define(schema, name)
            return name
        if "enum" in schema:
            text = f"Literal[{', '.join(json.dumps(each) for each in schema['enum'] if each is not None)}]"
        elif "type" not in schema:
            return "Any"
        elif schema["type"] == "array":
            text = f"list[{self.annotation(schema['items'], name.removesuffix('s'))}]"
        elif schema["type"] == "object":
            text = "dict[str, Any]"
        else:
            text = SCALARS[schema["type"]]
        return f"{text} | None" if schema.get("nullable") else text

    def define(self, schema: dict[str, Any], name: str) -> None:
        lines = [f"class {name}(TypedDict):"]
        for member, definition in schema["properties"].items():
            text = self.annotation(definition, name + member.title().replace("_", ""))
            required = member in schema.get("required", [])
            lines.append(f"    {member}: {text if required else f'NotRequired[{text}]'}")
        self.classes[name] = "\n".join(lines)

    def text(self) -> str:
        header = [
            f"# Generated from {self.source} by `make python-types`. Do not edit.",
            "# ruff: noqa",
            "# fmt: off",
            "from typing import Any, Literal",
            "",
            "from typing_extensions import NotRequired, TypedDict",
            *(f"\nfrom {module} import {name}" for name, module in self.imported.items()),
        ]
        return "\n\n\n".join(["\n".join(header), *self.classes.values()]) + "\n"


def main() -> None:
    sidecar = ["SignRequest", "SignAnswer", "DelegationRequest", "DelegationAnswer"]
    modules = {
        "_sidecar_types.py": Module("internal/signer/sidecar/openapi.yaml", sidecar, {}),
        "_verifier_types.py": Module(
            "api/openapi.yaml", ["Request", "Verdict"], {"Bundle": "._sidecar_types"}
        ),
    }
    for name, module in modules.items():
        path = PACKAGE / "src" / "verifierd" / name
        if "--check" not in sys.argv:
            path.write_text(module.text(), encoding="utf-8")
        elif path.read_text(encoding="utf-8") != module.text():
            sys.exit(f"{path} is stale: run `make python-types`")


if __name__ == "__main__":
    main()
