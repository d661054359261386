"""Exchange ids, signed so that any replica can refuse a made-up one without a look-up.

An id is 32 lower-case hex digits: 11 of the time in milliseconds, 11 random, and 10 of a keyed hash of those. The
last random bit instead says whether the feedback element asks its question, so that needs no look-up either.
"""

import hashlib
import hmac
import os

SIGNED_DIGITS = 22


def _signature(secret: bytes, signed: str) -> str:
    return hashlib.blake2s(signed.encode(), key=secret, digest_size=5).hexdigest()


def mint(secret: bytes, now: float, asks: bool = False) -> str:
    signed = f"{int(now * 1000):011x}{int.from_bytes(os.urandom(6)) >> 5 << 1 | asks:011x}"
    return signed + _signature(secret, signed)


def asks(exchange_id: str) -> bool:
    return exchange_id[SIGNED_DIGITS - 1 : SIGNED_DIGITS].lower() in set("13579bdf")


def verify(secret: bytes, exchange_id: str) -> bool:
    signed, signature = exchange_id[:SIGNED_DIGITS], exchange_id[SIGNED_DIGITS:]
    return exchange_id.isascii() and hmac.compare_digest(signature, _signature(secret, signed))
