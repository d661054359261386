"""Scorers, which turn a transcript into a number from 0 to 1.

`contract` says what one is, `registry` what is known of each kind from its config, and `runner` runs them, here or
through `remote` on other machines. The rules (`provenance`, `safety`, `signals`) and users' functions run in processes
of their own (`isolated`, `child`). `judge` asks a model about a rubric from `rubrics/`, and `composite` weighs the
others. `sensitive` finds secrets and personal data for `safety`, and for `masking`, which hides them in all that
leaves splitvane. `turns`, `columns` and `arguments` read transcripts, tables and tool calls.
"""

from splitvane.scorers.contract import Finding, Score, Unscored
from splitvane.transcript import Transcript

__all__ = ["Finding", "Score", "Transcript", "Unscored"]
