"""Splits a request into its messages, so that only new ones are parsed and sent to the store.

A call repeats its whole conversation, system prompt and tools. Each of these is a part, known by a hash of what is
stored of it. A transcript lists its parts' keys, and carries only the parts that this worker has not sent before.
"""

import hashlib
import secrets
import time
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest, xxh3_128_intdigest

from splitvane.plan import Change
from splitvane.protocols.prompt import SYSTEM_ROLES
from splitvane.protocols.reading import ReplyReader
from splitvane.protocols.request import Request
from splitvane.protocols.values import decode, table
from splitvane.records import Exchange
from splitvane.transcript import HistoryItem, Part, SplitTranscript, compress, pack, read_split

MAX_REMEMBERED = 100_000
"""Parts, at about 250 bytes each."""
REMEMBER_SECONDS = 300
"""Sending everything again now and then repairs what was lost on the way, whatever the cause."""
GROUP_KEYS = 16
"""The mean size of a group of parts. Without groups, the keys of a long conversation would outweigh its text."""

_encode = msgspec.json.Encoder().encode
_SHARED = b""
_A_TURN = {"role": "user"}


class _Parsed(NamedTuple):
    key: int
    size: int
    is_system: bool = False


class MessageCache:
    """What one worker has parsed and sent. It holds hashes, and no text. Any thread may call `split`."""

    def __init__(self) -> None:
        self._seed = secrets.randbits(64)
        self._losses = 0
        self.clear()

    def clear(self) -> None:
        """From now on, send every part again."""
        self._parsed: dict[int, _Parsed] = {}
        self._sent: set[int] = set()
        self._expires_at = time.monotonic() + REMEMBER_SECONDS

    def note_loss(self) -> None:
        """Transcripts that `admit` took will never be stored, so no other may rely on their parts."""
        self._losses += 1
        self.clear()

    def admit(self, transcript: bytes) -> bool:
        """Count a transcript's parts as sent. False if it relies on parts that have been lost since it was made."""
        split = read_split(transcript)
        if split.losses_seen not in (None, self._losses):
            return False
        self._sent.update([part.key for part in split.new_parts])
        if len(self._parsed) > MAX_REMEMBERED or time.monotonic() > self._expires_at:
            self.clear()
        return True

    def split(
        self, record: Exchange, request: Request, changes: Sequence[Change], reading: ReplyReader, limit: int
    ) -> bytes:
        """The packed transcript. `request` is as the caller sent it, and is used up."""
        losses, api = self._losses, request.api
        owner = repr(("user", record.user_id) if record.user_id else ("task", record.task)).encode()
        own, shared = (_Parts(self._parsed, self._sent, scope, self._seed, api.name) for scope in (owner, _SHARED))
        raw_items = request.items()
        items = own.add(raw_items, api.read_item)
        tools = shared.add([request.tools()], lambda fields: HistoryItem(tools=api.tools(table(fields))))

        # The reply and the prompt are read as for any request, from this one without its tools and conversation.
        rest = reading.transcript(api, request.with_items(_around_prompt(api.items(request.body), items)), changes)
        prompts = shared.add([_encode(HistoryItem(prompt=rest.prompt, caller_prompt=rest.caller_prompt))])
        kept = _latest(items, limit)
        calls_run = rest.messages[-1:] if reading.reply.calls_run else ()
        cut = rest.cut or len(kept) < len(items)
        body = pack(replace(rest, messages=calls_run, prompt="", caller_prompt=None, tools=(), cut=cut))

        keys = [*shared.send([*prompts, *tools]), *own.send_in_groups(kept)]
        size = sum([each.size for each in (*prompts, *tools, *kept)])
        relies_on_earlier = own.has_omitted or shared.has_omitted
        new_parts = [*shared.new.values(), *own.new.values()]
        return msgspec.msgpack.encode(
            SplitTranscript(body, keys, size, new_parts, losses if relies_on_earlier else None)
        )


class _Parts:
    """One request's parts in one scope. Equal text in two scopes has two keys, so users share none of theirs."""

    def __init__(self, parsed: dict[int, _Parsed], sent: set[int], scope: bytes, seed: int, api_name: str) -> None:
        self._parsed, self._sent, self._scope = parsed, sent, scope
        self._seed = xxh3_64_intdigest(api_name.encode() + scope, seed)
        self._unsent: dict[int, bytes] = {}
        self.new: dict[int, Part] = {}
        self.has_omitted = False

    def add(
        self, raws: Sequence[bytes | msgspec.Raw], read: Callable[[Any], HistoryItem] | None = None
    ) -> list[_Parsed]:
        """Look up pieces of JSON, and parse those that must be sent. With no `read`, each is a `HistoryItem`."""
        found, known, sent, seed = [], self._parsed.get, self._sent, self._seed
        for raw in raws:
            parsed = known(digest := xxh3_128_intdigest(raw, seed))
            if parsed is None or (parsed.size and parsed.key not in sent):
                parsed = self._parsed[digest] = self._parse(bytes(raw), read)
            found.append(parsed)
        return found

    def _parse(self, raw: bytes, read: Callable[[Any], HistoryItem] | None) -> _Parsed:
        value = decode(raw) if read else None
        # The key comes from what is kept, so that a cache marker that moves along makes no second copy.
        text = _encode(read(value)) if read else raw
        self._unsent[key := self._key(text)] = text
        return _Parsed(key, 0 if text == b"{}" else len(text), table(value).get("role") in SYSTEM_ROLES)

    def _key(self, content: bytes) -> int:
        return int.from_bytes(hashlib.sha256(self._scope + b"\0" + content).digest()[:8])

    def send(self, parts: list[_Parsed]) -> list[int]:
        """The keys of those that hold anything. The new ones go into `new`."""
        keys = [each.key for each in parts if each.size]
        unsent = [key for key in keys if key in self._unsent and key not in self._sent]
        self.has_omitted |= len(unsent) < len(keys)
        for key in unsent:
            self.new[key] = Part(key, compress(self._unsent[key]))
        return keys

    def send_in_groups(self, parts: list[_Parsed]) -> list[int]:
        """A key's own value says whether it ends a group, so groups stay the same when early messages are cut."""
        keys, grouped, start = self.send(parts), [], 0
        for end in [place for place, key in enumerate(keys, 1) if not key % GROUP_KEYS]:
            members, start = keys[start:end], end
            grouped.append(key := self._key(array("Q", members).tobytes()))
            if key in self._sent:
                self.has_omitted = True
            else:
                self.new[key] = Part(key, b"", members)
        return grouped + keys[start:]


def _around_prompt(items: list[Any], parsed: list[_Parsed]) -> list[Any]:
    """The system messages, with an empty turn where the conversation begins."""
    first = next((place for place, each in enumerate(parsed) if not each.is_system), None)
    return [
        _A_TURN if place == first else items[place]
        for place, each in enumerate(parsed)
        if each.is_system or place == first
    ]


def _latest(parts: list[_Parsed], limit: int) -> list[_Parsed]:
    """As many of the last as fit."""
    start, excess = 0, sum([each.size for each in parts]) - limit
    while excess > 0:
        start, excess = start + 1, excess - parts[start].size
    return parts[start:]
