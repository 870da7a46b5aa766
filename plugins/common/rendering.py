"""Renders the files in config-templates/."""

import shlex
from collections.abc import Mapping


def render(name: str, /, **values: object) -> str:
    from importlib.resources import files

    return render_text(files("mulligan.templates").joinpath(f"{name}.j2").read_text(encoding="utf-8"), values)


def render_text(source: str, values: Mapping[str, object]) -> str:
    import jinja2  # here, because `status` loads the scheduler's site and renders nothing

    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"sh": lambda word: shlex.quote(str(word)), "lua": _lua, "python": ascii}
    return environment.from_string(source).render(values)


def _lua(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"[{_lua(key)}] = {_lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "{" + ", ".join(map(_lua, value)) + "}"
    if isinstance(value, int):
        return str(value).lower()
    plain = set(range(32, 127)) - set(b'"\\')
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03}" for byte in str(value).encode()) + '"'
