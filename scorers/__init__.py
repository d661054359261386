"""Scorers, which turn a transcript into a number from 0 to 1.

`contract` says what one is, `registry` what is known of each kind from its config, and `bench` runs them. The rules
(`provenance`, `safety`, `signals`) and users' functions run in processes of their own (`isolated`, `child`). `judge`
asks a model about a rubric from `rubrics/`, and `composite` weighs the others. The rules read a transcript by `turns`,
and `safety` builds on `sensitive` and `arguments`.
"""

from splitvane.scorers.contract import Finding, Score, Unscored
from splitvane.transcript import Transcript

__all__ = ["Finding", "Score", "Transcript", "Unscored"]
