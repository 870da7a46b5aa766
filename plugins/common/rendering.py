"""Renders the files in config-templates/."""

from importlib.resources import files

import jinja2


def render(name: str, /, **values: object) -> str:
    source = files("mulligan.templates").joinpath(f"{name}.j2").read_text(encoding="utf-8")
    template = jinja2.Template(
        source, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    text: str = template.render(values)
    return text
