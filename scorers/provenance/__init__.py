"""Provenance: whether an answer's values, and the commands that it claims to have run, are in its evidence.

`scorer` is the way in, and has two checks.

Values. `reading` finds `values` in any text, with `units` and `dates`, and `columns` finds its tables. `prose` keeps
those that the answer asserts. `mentions` collects the rest of the transcript's, which `evidence` and `words` index.
`figures` then reaches `verdicts`: on several values at once by `working`, `compounds` and `schedules`; on each alone by
`matching` and `spellings`; on whether it is in its place by `placement`, `records` and `signs`, which compare
`subjects`; and on those that are left by `excuses`, which searches for a `derivation`.

Commands. `code` finds them, `claims` reads whether the answer says that they were run, and `commands` knows which were.
"""

from splitvane.scorers.provenance.scorer import Provenance

__all__ = ["Provenance"]
