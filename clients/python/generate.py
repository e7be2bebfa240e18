"""Writes src/palier/_generated from proto/. With --check, fails if what is there is different.

protoc's own Python output is not used. It ties a package to recent versions of protobuf, which frameworks pin, and it
would clash with stubs that a program has generated for itself.
"""

import keyword
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor

HERE = Path(__file__).resolve().parent
PROTO = HERE.parents[1] / "proto"
OUTPUT = HERE / "src/palier/_generated"
HEADER = "# Generated from proto/ by `make generate`. Do not edit.\n"

# These messages become dataclasses, as do the tools' outputs and all that any of them or a tool's arguments hold.
ROOTS = ["Session", "ToolDefinition", "Reports", "Approval", "Replay", "Job", "Port"]
ROOTS += ["CallWaiting", "CallStarted", "CallProgress", "AuditEvent"]
RENAMED = {"Session": "SessionInfo"}
# Messages in these fields are always sent, so their type has no None.
ALWAYS = {"Session.enforcement", "Ambiguity.question", "Replay.changes"}
# These came after the first release, so a program that builds their message need not give them.
OPTIONAL_TEXT = {"Session.wrap_home", "Session.client", "Approval.host", "CallWaiting.host"}
PATHS = {"path", "from", "to", "cwd"}
SCALARS = {
    FieldDescriptor.CPPTYPE_STRING: "str",
    FieldDescriptor.CPPTYPE_BOOL: "bool",
    FieldDescriptor.CPPTYPE_INT32: "int",
    FieldDescriptor.CPPTYPE_INT64: "int",
    FieldDescriptor.CPPTYPE_UINT32: "int",
    FieldDescriptor.CPPTYPE_UINT64: "int",
    FieldDescriptor.CPPTYPE_FLOAT: "float",
    FieldDescriptor.CPPTYPE_DOUBLE: "float",
}


class Api:
    """The compiled API, with its comments."""

    def __init__(self) -> None:
        sources = sorted(str(path.relative_to(PROTO)) for path in PROTO.rglob("*.proto"))
        with tempfile.NamedTemporaryFile() as compiled:
            flags = [f"-I{PROTO}", "--include_imports", "--include_source_info", f"-o{compiled.name}"]
            subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags, *sources], check=True)
            self.files = descriptor_pb2.FileDescriptorSet.FromString(compiled.read()).file
        self.pool = descriptor_pool.DescriptorPool()
        self.comments: dict[str, str] = {}
        for file in self.files:
            for location in file.source_code_info.location:
                if location.leading_comments and (name := commented(file, list(location.path))):
                    self.comments[f"{file.package}.{name}"] = " ".join(location.leading_comments.split())
            file.ClearField("source_code_info")
            self.pool.Add(file)

    def message(self, name: str) -> Descriptor:
        return self.pool.FindMessageTypeByName(f"palier.v1.{name}")

    def tools(self) -> Iterator[tuple[str, Descriptor, Descriptor]]:
        """Each tool's name, arguments and output. A tool with no output of its own gives bash's."""
        outputs = self.message("ToolResult").fields_by_name
        for tool in self.message("ToolCall").fields:
            if tool.name != "json":
                yield tool.name, tool.message_type, outputs.get(tool.name, outputs["bash"]).message_type

    def annotation(self, field: FieldDescriptor, sequence: str = "list", mapping: str = "dict") -> str:
        if is_map(field):
            key, value = map(self.annotation, field.message_type.fields)
            return f"{mapping}[{key}, {value}]"
        if field.message_type:
            kind = class_name(field.message_type)
            absent = field.full_name.removeprefix("palier.v1.") not in ALWAYS
        elif field.enum_type:
            kind = field.enum_type.name
            absent = field.has_presence or self.comments[f"{field.enum_type.full_name}.0"] != "Never sent."
        else:
            kind = "bytes" if field.type == field.TYPE_BYTES else SCALARS[field.cpp_type]
            absent = field.has_presence
        if field.is_repeated:
            return f"{sequence}[{kind}]"
        return f"{kind} | None" if absent else kind


def commented(file: descriptor_pb2.FileDescriptorProto, path: list[int]) -> str | None:
    """The name of what is at a path of field numbers and positions in a file's descriptor."""
    match path:
        case [4, message]:
            return file.message_type[message].name
        case [4, message, 2, field]:
            return f"{file.message_type[message].name}.{file.message_type[message].field[field].name}"
        case [5, enum]:
            return file.enum_type[enum].name
        case [5, enum, 2, value]:
            return f"{file.enum_type[enum].name}.{value}"
    return None


def is_map(field: FieldDescriptor) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def held_by(message: Descriptor) -> list[Descriptor | EnumDescriptor]:
    """The types of a message's fields, where those need a definition."""
    return [held for field in message.fields if (held := field.message_type or field.enum_type) and not is_map(field)]


def class_name(message: Descriptor) -> str:
    return RENAMED.get(message.name, message.name)


def attribute(field: FieldDescriptor) -> str:
    return field.name + "_" * keyword.iskeyword(field.name)


def docstring(indent: int, summary: str, *items: str) -> str:
    width = 120 - indent - len('""""""')
    lines = textwrap.wrap(summary, width) + ["", "Args:"] * bool(items)
    for item in items:
        lines += textwrap.wrap(item, width, initial_indent=" " * 4, subsequent_indent=" " * 8)
    text = "\n".join(lines).replace("\\", "\\\\") + "\n" * (len(lines) > 1)
    return textwrap.indent(f'"""{text}{" " * text.endswith(chr(34))}"""\n', " " * indent)


def reachable(roots: list[Descriptor | EnumDescriptor]) -> list[Descriptor | EnumDescriptor]:
    """The roots and all that they hold, each after what it holds."""
    found: dict[str, Descriptor | EnumDescriptor] = {}

    def visit(kind: Descriptor | EnumDescriptor) -> None:
        for held in held_by(kind) if isinstance(kind, Descriptor) else []:
            visit(held)
        found.setdefault(kind.name, kind)

    for root in roots:
        visit(root)
    return list(found.values())


def descriptors(api: Api) -> str:
    source = '"""The API as encoded FileDescriptorProtos, each after those that it imports."""\n\nFILES = [\n'
    for file in api.files:
        data = file.SerializeToString(deterministic=True)
        source += "(\n" + "".join(f"{data[at : at + 27]!r}\n" for at in range(0, len(data), 27)) + "),\n"
    return source + "]\n"


def messages(api: Api) -> str:
    outputs = [output for _, _, output in api.tools()] + [api.message("FileInfo")]
    given = [held for _, arguments, _ in api.tools() for held in held_by(arguments)]
    kinds = reachable([*map(api.message, ROOTS), *outputs, *given, api.pool.FindEnumTypeByName("palier.v1.ErrorCode")])
    source = '"""The messages that a program gives and gets."""\n\n'
    source += "import dataclasses\nfrom typing import Any, Literal\n\nfrom palier._outcome import Output\n\n"
    names = [class_name(kind) for kind in kinds]
    source += f"__all__ = {sorted(names)}\n"
    for kind, name in zip(kinds, names, strict=True):
        comment = api.comments[kind.full_name]
        if isinstance(kind, EnumDescriptor):
            prefix = kind.values[0].name.removesuffix("UNSPECIFIED")
            values = [value.name.removeprefix(prefix).lower() for value in kind.values[1:]]
            source += f"{name} = Literal{values}\n{docstring(0, comment)}\n"
            continue
        source += f"@dataclasses.dataclass(frozen=True)\nclass {name}{'(Output)' * (kind in outputs)}:\n"
        source += docstring(4, comment) + "\n"
        for position, field in enumerate(kind.fields):
            annotation = api.annotation(field)
            default = " = None" if annotation.endswith("None") else ""
            if field.full_name.removeprefix("palier.v1.") in OPTIONAL_TEXT:
                default = ' = ""'
            if field.is_repeated:
                default = f" = dataclasses.field(default_factory={'dict' if is_map(field) else 'list'})"
            source += f"    {attribute(field)}: {annotation}{default}\n{docstring(4, api.comments[field.full_name])}"
            if position == 0 and len(kind.fields) > 1:
                source += "    _: dataclasses.KW_ONLY\n"
    classes = [f"{kind.name!r}: {class_name(kind)}" for kind in kinds if isinstance(kind, Descriptor)]
    return source + f"\nCLASSES: dict[str, Any] = {{{', '.join(classes)}}}\n"


def signature(api: Api, arguments: Descriptor) -> tuple[str, str, list[str]]:
    """A method's parameters, the dict that it makes of them, and their documentation."""
    positional, named, values, documented = ["self"], [], [], []
    for field in arguments.fields:
        name, annotation = attribute(field), api.annotation(field, "Sequence", "Mapping") + " | None" * is_map(field)
        value = name
        if field.name in PATHS:
            annotation, value = annotation.replace("str", "StrPath"), f"spell({name})"
        first = field.index == 0
        default = " = None" if annotation.endswith("None") else " = ()" * (field.is_repeated and not first)
        (positional if first or not default else named).append(f"{name}: {annotation}{default}")
        values.append(f"{field.name!r}: {value}")
        documented.append(f"{name}: {api.comments[field.full_name]}")
    return ", ".join(positional + ["*"] * bool(named) + named), f"{{{', '.join(values)}}}", documented


def tools(api: Api) -> str:
    methods, used = "", set()
    for name, arguments, output in api.tools():
        parameters, values, documented = signature(api, arguments)
        used |= {output.name, *(held.name for held in held_by(arguments))}
        methods += f"    @operation\n    def {name}({parameters}) -> Request[{output.name}]:\n"
        methods += docstring(8, api.comments[arguments.full_name], *documented)
        methods += f"        return self._tool({name!r}, {values}, {output.name})\n\n"
        if name == "bash":
            methods += f"    def stream({parameters}) -> Stream:\n"
            methods += docstring(8, "Start a command as `bash` does, and give its output as it comes.")
            methods += f"        return self._stream({values})\n\n"
    imports = [
        "from collections.abc import Mapping, Sequence\n",
        "from palier._base import BaseSession",
        f"from palier._generated.messages import {', '.join(sorted(used))}",
        "from palier._operation import Request, operation",
        "from palier._stream import Stream",
        "from palier._wire import StrPath, spell",
    ]
    head = '"""A method for each tool."""\n\n' + "\n".join(imports)
    return f"{head}\n\nclass ToolMethods(BaseSession):\n{docstring(4, 'The tools of a session.')}\n{methods}"


def tidy(source: str, path: Path) -> str:
    ruff = [sys.executable, "-m", "ruff"]
    for command in (["check", "--select", "I,RUF022", "--fix"], ["format"]):
        flags = ["--quiet", "--no-cache", "--stdin-filename", str(path)]
        source = subprocess.check_output([*ruff, *command, *flags], input=source, text=True)
    return source


def main() -> int:
    api = Api()
    for write in (descriptors, messages, tools):
        path = OUTPUT / f"{write.__name__}.py"
        source = tidy(HEADER + write(api), path)
        if "--check" not in sys.argv:
            path.write_text(source)
        elif not path.exists() or path.read_text() != source:
            print(f"{path} does not match proto/: run `make -C clients/python generate`", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
