"""The words that stand for a value, or for the lack of one, wherever users write values. All are in lower case."""

YES_NO = {
    **dict.fromkeys(("true", "t", "yes", "y", "up", "thumbs up", "thumbs_up", "👍", "pass", "passed", "success"), True),
    **dict.fromkeys(("false", "f", "no", "n", "down", "thumbs down", "thumbs_down", "👎"), False),
    **dict.fromkeys(("fail", "failed", "failure"), False),
}

MISSING = frozenset(
    {"", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "nat", "\\n", "undefined", "missing", "(not set)"}
    | {
        form.format(word)
        for word in ("null", "none", "nil", "blank", "empty")
        for form in ("{}", "({})", "<{}>", "[{}]")
    }
)
"""What programs and spreadsheets print for a missing value."""
