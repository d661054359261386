"""Settings for relaying: timeouts, limits, trust, and the shape of plain HTTP agents."""

import ssl
from pathlib import Path
from typing import Annotated

import jmespath
from jmespath.exceptions import JMESPathError
from pydantic import AfterValidator, Field

from splitvane.config.base import ConfigTable, InputFile, Positive

LISTEN_BACKLOG = 4096
MEGABYTE = 2**20
MAX_HEADER_BYTES = 2**16
MAX_HEADERS = 512
REQUESTS_PER_MEMORY = 16


def _certificates(path: Path) -> Path:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError:
        raise ValueError(f"names {path}, which holds no certificate that can be read. Save it as PEM.") from None
    return path


def _expression(text: str) -> str:
    try:
        jmespath.search(text, {})
    except jmespath.exceptions.JMESPathTypeError:
        pass  # It is well formed, and only needs real data.
    except JMESPathError:
        raise ValueError(f'is "{text}", which is not JMESPath. Write it like "reply.text" or "docs[].body".') from None
    return text


def _dotted(text: str) -> str:
    if not all(text.split(".")) or set(text) & set("[]*|$@"):
        raise ValueError(f'is "{text}". Write only keys and dots, like "config.system_prompt".')
    return text


def _path_pattern(text: str) -> str:
    if not text.startswith(("/", "*")):
        raise ValueError(f'is "{text}". Write a path that starts with a slash, like "/ask" or "/agents/*/run".')
    return text


Expression = Annotated[str, AfterValidator(_expression)]


class HttpConfig(ConfigTable):
    """How the proxy reaches upstreams. A change here needs a restart."""

    connect_timeout_seconds: Positive = 10
    """The longest wait for a connection."""
    idle_timeout_seconds: Positive = 900
    """The longest silence from an upstream. A reply that keeps flowing is never cut. A caller's connection may idle
    this long between requests, but no more than 60 seconds before its first, or in the middle of one."""
    ca_file: Annotated[InputFile, AfterValidator(_certificates)] | None = None
    """A private certificate authority to trust, beside the system's."""
    shutdown_seconds: Positive = 600
    """How long open replies may go on after SIGTERM."""
    max_request_mb: Positive = 64
    """The largest model or agent request, after decompression. A larger one gets a 413."""
    max_copy_mb: Positive = 16
    """How much of a reply, and of a request's text, a transcript keeps. The rest still flows, and the transcript is
    marked as cut."""
    memory_mb: Annotated[float, Field(ge=512)] = 1024
    """The most memory that one worker uses. Past it a request waits up to 5 seconds, and then gets a 503. One request
    may be a sixteenth of it, so left unset it grows with `max_request_mb`."""

    @property
    def memory_bytes(self) -> int:
        least_mb = 0 if "memory_mb" in self.model_fields_set else REQUESTS_PER_MEMORY * self.max_request_mb
        return int(max(self.memory_mb, least_mb) * MEGABYTE)

    @property
    def request_limit_bytes(self) -> int:
        return min(int(self.max_request_mb * MEGABYTE), self.memory_bytes // REQUESTS_PER_MEMORY)

    @property
    def request_limit_text(self) -> str:
        """The limit, and the setting that it comes from."""
        limit_mb = self.request_limit_bytes / MEGABYTE
        if self.max_request_mb * REQUESTS_PER_MEMORY * MEGABYTE <= self.memory_bytes:
            return f"{self.max_request_mb:g} MB (http.max_request_mb)"
        return f"{limit_mb:g} MB (a sixteenth of http.memory_mb)"

    @property
    def caller_timeout_seconds(self) -> float:
        return min(self.idle_timeout_seconds, 60)


class AgentConfig(ConfigTable):
    """An HTTP agent that speaks none of the model APIs. In a stream, each reply expression is tried on each event,
    whose name is in `_event`; data that is not a JSON object is in `_data`."""

    path: Annotated[str, AfterValidator(_path_pattern)]
    """The request path, as a shell-style pattern."""
    question: Expression
    """JMESPath of the question in the request."""
    answer: Expression
    """JMESPath of the answer in the reply, or of its piece in each event of a stream."""
    user: Expression | None = None
    """JMESPath of the user in the request. The headers in `user_from` come first."""
    task: Expression | None = None
    """JMESPath of the task or conversation in the request. `X-Splitvane-Task` comes first."""
    prompt: Annotated[str, AfterValidator(_dotted)] | None = None
    """Dotted path of the system prompt in the request. Without it, experiments on the prompt leave this agent alone."""
    tool_calls: Expression | None = None
    """JMESPath of a list of `{name, arguments, result}` in the reply."""
    sources: Expression | None = None
    """JMESPath of the retrieved texts in the reply: strings, or `{text, id}`."""
    error: Expression = "error"
    """JMESPath of what is set in a reply that failed under status 200."""
    done: Expression | None = None
    """JMESPath of what is true in a stream's last event. With it, a stream that ends sooner is an upstream error."""
    input_tokens: Expression | None = None
    """JMESPath of the input tokens in the reply."""
    output_tokens: Expression | None = None
    """JMESPath of the output tokens in the reply."""
    repeatable: bool = False
    """Allows `replay` and `shadow` to send it a request again. Set it only if that does nothing but answer."""
