"""Signed exchange ids."""

import re

from hypothesis import given
from hypothesis import strategies as st

from splitvane.proxy import ids

SECRET = bytes(range(32))


def test_ids_are_distinct_hex_that_sorts_by_time():
    minted = [ids.mint(SECRET, 1_800_000_000 + step // 100) for step in range(1000)]

    assert len(set(minted)) == 1000
    assert all(re.fullmatch("[0-9a-f]{32}", each) and ids.verify(SECRET, each) for each in minted)
    assert [each[:11] for each in minted] == sorted(each[:11] for each in minted)


def test_an_id_from_before_an_upgrade_is_still_ours():
    assert ids.verify(SECRET, "1a3185c50002b10c93a83e8be1cbf247")


def test_any_changed_digit_or_another_secret_is_refused():
    minted = ids.mint(SECRET, 1_800_000_000)
    changed = [minted[:at] + f"{int(minted[at], 16) ^ 1:x}" + minted[at + 1 :] for at in range(32)]

    assert not any(ids.verify(SECRET, each) for each in (*changed, minted[:-1], minted + "0"))
    assert not ids.verify(bytes(32), minted)


@given(st.text(st.characters()))
def test_no_other_text_is_an_id(text):
    assert not ids.verify(SECRET, text)
