"""Reads mulligan.yaml as people type it. Any fault is one message with the file, the key and the fix."""

import difflib
import re
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import inspect as schema

from .alert_settings import SECRET_FIX
from .config import Config, Setup, check_config
from .config_values import BadValue, Bytes
from .durations import parse_duration
from .errors import MulliganError
from .job_rules import check_jobs
from .sizes import parse_size

MAX_BYTES = 64 * 1024
_CASELESS = ("controller", "other_controllers", "failover.lease_hosts")
_NO_BREAK_SPACE = "\u00a0".encode()
"""It comes with text that is pasted from a web page, and cannot be seen."""
_WEBHOOK = re.compile(rb"hooks\.slack(-gov)?\.com/\w+/\w+/\w+/\w{16}", re.IGNORECASE)
_SECRET_KEYS = {
    **dict.fromkeys(("password", "pass", "passwd"), "password_file"),
    **dict.fromkeys(("webhook", "webhook_url", "url", "http", "https"), "webhook_file"),
}


def load_setup(folder: Path) -> Setup:
    file = folder / "mulligan.yaml"
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise MulliganError(
            f"{file} is missing. On the controller, run `mulligan init`. "
            f"On other hosts, copy what `mulligan export` wrote there into {folder}."
        ) from None
    return Setup(parse_config(content, str(file)), folder)


def parse_config(content: bytes, source: str) -> Config:
    if len(content) > MAX_BYTES:
        raise MulliganError(f"{source}: larger than {MAX_BYTES // 1024} KiB. Is it the right file?")
    if pasted := _WEBHOOK.search(content):
        line = content.count(b"\n", 0, pasted.start()) + 1
        raise MulliganError(f"{source}: line {line} holds a Slack webhook. {SECRET_FIX} as alerts.slack.webhook_file.")
    try:
        # Nodes, not values: YAML would turn a host named `no` into False, and hide a repeated key.
        root = yaml.compose(content.replace(_NO_BREAK_SPACE, b" "), yaml.SafeLoader)
        values = _read(root, schema.type_info(Config), "")
        config = msgspec.convert(values, Config, dec_hook=lambda kind, seconds: kind(seconds))
        check_config(config)
        check_jobs(config)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        fix = "Write `key: value`, indent with spaces, and close each quote and bracket."
        problem = re.sub(r"(alias|handle) .*", r"\1", error.problem or "")  # the rest may be a password
        raise MulliganError(f"{source}: line {line} is not YAML: {problem}. {fix}") from None
    except (yaml.YAMLError, RecursionError):
        raise MulliganError(f"{source}: not a YAML text. Save it as UTF-8.") from None
    except BadValue as error:
        raise MulliganError(f"{source}: {error}.") from None
    return config


def _read(node: yaml.Node | None, kind: schema.Type, key: str) -> Any:
    if isinstance(kind, schema.UnionType):
        kind = next(choice for choice in kind.types if not isinstance(choice, schema.NoneType))
    if isinstance(kind, schema.StructType):
        return _read_section(node, kind, key)
    if isinstance(kind, schema.DictType):
        return _read_named(node, kind.value_type, key)
    if isinstance(kind, schema.VarTupleType) and isinstance(node, yaml.SequenceNode):
        return [_read(item, kind.item_type, key) for item in node.value]
    if not isinstance(node, yaml.ScalarNode):
        wanted = "a list, such as [a, b, c]" if isinstance(kind, schema.VarTupleType) else "a single value"
        raise BadValue(key, f"write {wanted}")
    return _read_text(node.value.strip().lower() if key in _CASELESS else node.value.strip(), kind, key)


def _read_section(node: yaml.Node | None, kind: schema.StructType, key: str) -> dict[str, Any]:
    fields = {field.encode_name: field for field in kind.fields}
    prefix = f"{key}." if key else ""
    if node is not None and not isinstance(node, yaml.MappingNode):
        raise BadValue(key or "line 1", f"write `key: value` lines, with keys from: {', '.join(fields)}")
    values: dict[str, Any] = {}
    seen: set[str] = set()
    for name_node, value in node.value if node else ():
        name = re.sub(r"[ -]", "_", _read(name_node, schema.StrType(), key).lower())
        if name not in fields:
            if key.startswith("alerts"):
                name = _refuse_secret(name, prefix)
            close = difflib.get_close_matches(name, fields, n=1, cutoff=0.7)
            fix = f"Change it to {close[0]}, or remove it" if close else f"Use one of: {', '.join(fields)}"
            raise BadValue(prefix + repr(name)[1:-1], f"unknown key. {fix}")
        if name in seen:
            raise BadValue(prefix + name, f"set again on line {name_node.start_mark.line + 1}. Keep one of them")
        seen.add(name)
        if not value.tag.endswith(":null"):
            values[name] = _read(value, fields[name].type, prefix + name)
    for name, field in fields.items():
        if field.required and name not in values:
            raise BadValue(prefix + name, "missing. Add it")
    return values


def _refuse_secret(name: str, prefix: str) -> str:
    """The part of an unknown key that is safe to show: with no space after its colon, the value is in it too."""
    word = re.split("[^a-z_]", name)[0]
    if word in _SECRET_KEYS:
        raise BadValue(prefix + word, f"no secret belongs here. {SECRET_FIX} as {_SECRET_KEYS[word]}")
    return word if word == name else f"{word}..."


def _read_named(node: yaml.Node | None, kind: schema.Type, key: str) -> dict[str, Any]:
    if not isinstance(node, yaml.MappingNode):
        raise BadValue(key, "write a `NAME: {key: value}` line for each")
    values = {}
    for name_node, value in node.value:
        if (name := _read(name_node, schema.StrType(), key).lower()) in values:
            raise BadValue(f"{key}.{name}", f"set again on line {name_node.start_mark.line + 1}. Keep one of them")
        values[name] = _read(None if value.tag.endswith(":null") else value, kind, f"{key}.{repr(name)[1:-1]}")
    return values


def _read_text(text: str, kind: schema.Type, key: str) -> Any:
    if isinstance(kind, schema.VarTupleType):
        return text.replace(",", " ").split()
    if isinstance(kind, schema.LiteralType):
        if text.lower() not in kind.values:
            raise BadValue(key, f"{text!r} is not a choice. Write {' or '.join(map(str, kind.values))}")
        return text.lower()
    if isinstance(kind, schema.BoolType):
        if text.lower() not in yaml.SafeLoader.bool_values:
            raise BadValue(key, f"{text!r} is not a choice. Write true or false")
        return yaml.SafeLoader.bool_values[text.lower()]
    if isinstance(kind, schema.CustomType):
        try:
            return parse_size(text) if kind.cls is Bytes else parse_duration(text)
        except ValueError as error:
            raise BadValue(key, str(error)) from None
    try:
        if isinstance(kind, schema.FloatType):
            return float(text[:-1]) / 100 if text.endswith("%") else float(text)
        return int(text) if isinstance(kind, schema.IntType) else text
    except ValueError:
        example = "0.1" if isinstance(kind, schema.FloatType) else "7379" if "ports" in key else "3"
        raise BadValue(key, f"{text!r} is not a number. Write one, such as {example}") from None
