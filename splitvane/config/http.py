"""Settings for relaying: timeouts, trust, and the shape of plain HTTP agents."""

from splitvane.config.base import InputFile, Positive, Table


class HttpConfig(Table):
    """How the proxy reaches upstreams."""

    connect_timeout_seconds: Positive = 10
    """The longest wait for a connection."""
    idle_timeout_seconds: Positive = 900
    """The longest silence from an upstream. A reply that keeps flowing is never cut."""
    ca_file: InputFile | None = None
    """A private certificate authority to trust, beside the system's."""
    shutdown_seconds: Positive = 600
    """How long open replies may go on after SIGTERM."""


class AgentConfig(Table):
    """An HTTP agent that speaks none of the model APIs. Its fields become `plan.Agent`'s, by name."""

    path: str
    """The request path, as a shell-style pattern."""
    question: str
    """JMESPath of the question in the request."""
    answer: str
    """JMESPath of the answer in the reply, or of its piece in each event of a stream."""
    user: str | None = None
    """JMESPath of the user in the request."""
    task: str | None = None
    """JMESPath of the task or conversation in the request."""
    prompt: str | None = None
    """Dotted path of the system prompt in the request."""
    tool_calls: str | None = None
    """JMESPath of a list of `{name, arguments, result}` in the reply."""
    sources: str | None = None
    """JMESPath of the retrieved texts in the reply."""
