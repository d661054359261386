"""Fills the templates. All text is escaped, and the browser is told to run and load only the dashboard's own files."""

import base64
import hashlib
import html
import re
from datetime import UTC, datetime
from importlib.resources import files

import jinja2
from aiohttp import web

from splitvane.analysis import wording
from splitvane.clock import utc
from splitvane.hub.dashboard.comparing import comparisons, paired_reading
from splitvane.hub.dashboard.status import STAGES, stages_passed, status_of
from splitvane.scorers.masking import Masker, mask

_NOTHING_ELSE = "default-src 'none'; img-src data:; base-uri 'none'"
_PAGE_POLICY = f"{_NOTHING_ELSE}; style-src 'self'; script-src 'self'; connect-src 'self'; form-action 'self'"
_ASIDES = re.compile(r"(\([^()]*\))")
_SHOWN_TEXT = re.compile(r'(?<=>)[^<>]+|(?:(?<= title=")|(?<= aria-label="))[^"]+')
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC")
_STYLE_SHEETS = ("base.css", "results.css", "conversations.css")


def _static(name: str) -> str:
    return (files("splitvane.hub.dashboard") / "static" / name).read_text(encoding="utf-8")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _in_utc(at: float | datetime) -> datetime:
    return at.astimezone(UTC) if isinstance(at, datetime) else utc(at)


def _written(at: float | datetime) -> str:
    return f"{_in_utc(at):%-d %b %Y, %H:%M}"


def _with_page_times(message: str) -> str:
    """Messages are shared with the command line and with alerts, which write a time as `wording.moment` does."""

    def rewritten(found: re.Match[str]) -> str:
        try:
            return _written(datetime.fromisoformat(found[0].replace(" UTC", "Z")))
        except ValueError:
            return found[0]

    return _MOMENT.sub(rewritten, message)


class Renderer:
    def __init__(self) -> None:
        self.style = "\n".join(map(_static, _STYLE_SHEETS))
        self.icon = _static("icon.svg")
        self.script = _static("dashboard.js")
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("splitvane.hub.dashboard"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= {
            "utc": _in_utc,
            "written": _written,
            "with_page_times": _with_page_times,
            "counted": wording.count,
            "label": wording.label,
            "asides": _ASIDES.split,
            "masked": mask,
        }
        self._templates.globals |= {
            "wording": wording,
            "comparisons": comparisons,
            "paired_reading": paired_reading,
            "status_of": status_of,
            "stages": STAGES,
            "stages_passed": stages_passed,
            "icon_address": f"data:image/svg+xml;base64,{_base64(self.icon.encode())}",
        }

    def page(self, template: str, status: int = 200, /, **context: object) -> web.Response:
        return self._html(template, _PAGE_POLICY, status, context)

    def document(self, template: str, /, **context: object) -> web.Response:
        """A page that stands alone: it holds its style and its policy, and has no script. Its text is masked."""
        digest = _base64(hashlib.sha256(self.style.encode()).digest())
        policy = f"{_NOTHING_ELSE}; style-src 'sha256-{digest}'; form-action 'none'"
        page = self._html(template, policy, 200, context | {"style": self.style, "policy": policy})
        head, mark, body = (page.text or "").partition("</head>")
        texts = [html.unescape(text) for text in _SHOWN_TEXT.findall(body)]
        masked = map(html.escape, Masker()(texts))
        page.text = head + mark + _SHOWN_TEXT.sub(lambda _: next(masked), body)
        return page

    def _html(self, template: str, policy: str, status: int, context: dict[str, object]) -> web.Response:
        headers = {
            "Content-Security-Policy": f"{policy}; frame-ancestors 'none'",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }
        text = self._templates.get_template(template).render(context)
        return web.Response(text=text, status=status, content_type="text/html", headers=headers)
