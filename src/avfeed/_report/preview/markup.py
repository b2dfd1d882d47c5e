"""Builds HTML, escaping every string that was not built here, and wraps it in a page that makes no requests."""

import base64
import hashlib
import html
import re
from importlib import resources

from avfeed._base.errors import printable

OPENING = '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="generator" content="avfeed preview">'

# Wide spaces and joiners count as unprintable, but they are part of ordinary writing.
_ODD = re.compile("[^ -~\u00a0\u202f\u3000\u200c\u200d]+")


class Html(str):
    """Markup, as opposed to text."""


def tag(name: str, *content: object, **attributes: object) -> Html:
    """An element. `name` may have classes, as in "p.note"; content and attributes that are None are left out."""
    name, *classes = name.split(".")
    attributes["class"] = " ".join(classes) or None
    listed = "".join(f' {k.replace("_", "-")}="{_text(v)}"' for k, v in attributes.items() if v is not None)
    inner = "".join(part if isinstance(part, Html) else _text(part) for part in content if part is not None)
    return Html(f"<{name}{listed}>" + ("" if name == "img" else f"{inner}</{name}>"))


def _text(value: object) -> str:
    return html.escape(_ODD.sub(lambda found: printable(found[0]), str(value)))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text):,} characters)"


def data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def page(title: str, *content: Html) -> str:
    """The whole document. Its policy lets no script run but the player's, and nothing load but what it holds."""
    style, script = (
        resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "player.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'; "
        f"script-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    )
    return (
        f'{OPENING}<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"{tag('title', title)}<style>{style}</style>{tag('main', *content)}<script>{script}</script></html>\n"
    )


def framed(document: str) -> str:
    """A page inside another, such as a notebook, with neither able to reach the other's styles or data."""
    style = "width:100%;height:720px;border:1px solid #8884;border-radius:8px;box-sizing:border-box"
    attributes = f'title="avfeed preview" sandbox="allow-scripts" style="{style}"'
    return f'<iframe {attributes} srcdoc="{html.escape(document)}"></iframe>'
