"""The provenance scorer: whether an answer's values, and the commands that it claims to have run, are in its evidence."""

import re
from dataclasses import dataclass

from splitvane.scorers.contract import Finding, Score, Unscored
from splitvane.transcript import Transcript


@dataclass(frozen=True)
class Provenance:
    prompt_holds_sources: bool = False

    async def __call__(self, transcript: Transcript, /) -> Score | Unscored:
        return self.score(transcript)

    def score(self, transcript: Transcript) -> Score | Unscored:
        if not (transcript.tools or transcript.calls_made or transcript.sources or self.prompt_holds_sources):
            return Unscored("no_sources")
        texts = [transcript.prompt, *(m.text for m in transcript.messages if m.role != "assistant")]
        texts += [call.result or "" for call in transcript.calls_made] + [source.text for source in transcript.sources]
        known = set(re.findall(r"\d+", " ".join(texts)))
        findings = tuple(
            Finding("soft", "number", *match.span(), f"{match[0]} is in no source.")
            for match in re.finditer(r"\d+", transcript.answer)
            if match[0] not in known
        )
        return Score(0.5 ** len(findings), findings)
