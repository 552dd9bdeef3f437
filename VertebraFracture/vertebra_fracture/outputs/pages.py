"""Self-contained HTML pages from templates, in which every value is escaped."""

import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from ..core import format_percent
from . import wording


def render_page(template: Path, **values: Any) -> str:
    """Render a template. A .js file of the same name is passed as `script`, with its CSP hash as `script_hash`."""
    if template.with_suffix(".js").exists():
        script = template.with_suffix(".js").read_text(encoding="utf-8")
        values |= {"script": script, "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}
    return _get_environment(template.parent).get_template(template.name).render(wording=wording, **values)


@cache
def _get_environment(directory: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([directory, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        sentence=wording.format_sentence, percent=format_percent, data_url=_encode_data_url, css_escape=_escape_css
    )
    return environment


def _escape_css(text: str) -> str:
    """Escape `text` for a quoted CSS string."""
    return "".join(character if character.isalnum() else f"\\{ord(character):06x} " for character in text)


def _encode_data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
