"""One model on one server, reached through the openai SDK."""

import asyncio
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

import openai

from splitvane.config.scorers import JudgeConfig, PanelistConfig
from splitvane.protocols.chat import ChatReply
from splitvane.protocols.values import decode
from splitvane.records import Billing, Exchange
from splitvane.scorers.contract import Unscored
from splitvane.scorers.judge.budget import OVER_BUDGET, JudgeBudget
from splitvane.transcript import CUT_SHORT, FILTERED

_CONTENT_ERRORS = {
    "judge_filtered": re.compile(
        r"(?i)content[_ ](?:filter|policy|management policy|moderation|exists risk)|ResponsibleAIPolicy|data_inspection"
        r"|invalid_prompt|prohibited_content|flagged|(?:inappropriate|sensitive) content|敏感"
    ),
    "judge_context_exceeded": re.compile(
        r"(?i)context[_ ](?:length|size|window)|(?:prompt|input) is too long|token count.{0,30} exceeds"
    ),
}


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """The SDK would add an organisation, a project and headers from `OPENAI_*`, which are for another server."""
        return {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": self.user_agent}


class JudgeClient:
    def __init__(
        self,
        judge: JudgeConfig,
        member: PanelistConfig,
        price: Callable[[Exchange], float | None],
    ) -> None:
        self._judge, self._member, self._price = judge, member, price
        self._address, _, query = (member.base_url or "").partition("?")
        # The SDK insists on a key, and would take OPENAI_API_KEY in the place of a missing one.
        key = os.environ.get(member.api_key_env or "", "").strip() or "none"
        self._client = _Client(api_key=key, admin_api_key="", base_url=self._address, max_retries=0, timeout=None)
        self._query = dict(parse_qsl(query, keep_blank_values=True))
        # Azure's deployments take a key in a header of their own.
        self._headers = {"api-key": key} if "api-version" in self._query else {}
        self._unsupported: set[str] = set()

    async def complete(
        self, messages: list[dict[str, str]], response_format: dict[str, Any], budget: JudgeBudget
    ) -> str | Unscored:
        """The model's reply. An optional field that the server refuses is dropped, for good once that has worked."""
        optional: dict[str, Any] = {"response_format": response_format, "temperature": 0}
        dropped = set(self._unsupported)
        while True:
            sent = {key: value for key, value in optional.items() if key not in dropped}
            async with budget.call() as allowed:
                if not allowed:
                    return OVER_BUDGET
                try:
                    content = await self._post({"model": self._member.model, "messages": messages, **sent})
                except (TimeoutError, openai.APITimeoutError):
                    return Unscored("judge_timeout", True, f"No reply came in {self._judge.timeout_seconds:g} s.")
                except openai.APIConnectionError:
                    budget.refund()
                    return Unscored("judge_unreachable", True, f"Nothing answers at {self._address}.")
                except openai.APIStatusError as error:
                    budget.refund()
                    if reason := _about_the_content(error):
                        return Unscored(reason, True, f"{self._address} answered: {error.response.text[:300]}")
                    if refused := _refused_field(error, sent):
                        dropped.add(refused)
                        continue
                    return self._refusal(error, budget)
            self._unsupported |= dropped
            return self._read(content, budget)

    async def _post(self, body: dict[str, Any]) -> bytes:
        async with asyncio.timeout(self._judge.timeout_seconds):
            return await self._client.post(
                "/chat/completions",
                cast_to=bytes,
                body=body | self._judge.body,
                options={"follow_redirects": False, "params": self._query, "headers": self._headers},
            )

    def _refusal(self, error: openai.APIStatusError, budget: JudgeBudget) -> Unscored:
        status = error.status_code
        with suppress(ValueError):
            budget.pause(float(error.response.headers.get("retry-after", 1 if status == 429 else 0)))
        # Servers quote a wrong key in their message.
        said = "Check `api_key_env`, and that its variable is set." if status in (401, 403) else error.response.text
        return Unscored(f"judge_http_{status}", True, f"{self._address} answered {status}. {said[:300]}")

    def _read(self, content: bytes, budget: JudgeBudget) -> str | Unscored:
        reply = ChatReply()
        reply.read_whole(decode(content))
        reply.finish()
        call = Exchange("", budget.now(), model=self._member.model, billing=Billing(self._address))
        reply.usage.fill(call)
        if call.cost_usd is not None or call.input_tokens is not None:
            budget.charge(self._price(call) if call.cost_usd is None else call.cost_usd)
        if not reply.ok:
            return Unscored(
                "judge_error", True, f"The reply is no completion: {content[:300].decode(errors='replace')}"
            )
        if reply.finish_reason in FILTERED:
            return Unscored("judge_filtered", True, f'The reply ended with "{reply.finish_reason}".')
        if reply.finish_reason in CUT_SHORT:
            # What it holds may be a draft, and not the verdict.
            return Unscored("judge_cut_short", True, f'The reply ended with "{reply.finish_reason}".')
        return reply.answer

    async def close(self) -> None:
        await self._client.close()


def _about_the_content(error: openai.APIStatusError) -> str | None:
    """Why the server refused this conversation, which it would refuse again however it was asked."""
    said = error.response.text if error.status_code in (400, 403, 413, 422, 451) else ""
    return next((reason for reason, pattern in _CONTENT_ERRORS.items() if pattern.search(said)), None)


def _refused_field(error: openai.APIStatusError, sent: dict[str, Any]) -> str | None:
    """The optional field that an error names. Some servers refuse a format without naming it, or with a 500."""
    said = error.response.text.lower().replace("json_schema", "response_format")
    named = next((field for field in sent if field in said), None)
    unnamed = "response_format" in sent and error.status_code in (400, 415, 422, 501)
    return named or ("response_format" if unnamed else None)
