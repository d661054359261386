"""Signs a call to Amazon Bedrock anew, with the AWS credentials of the machine that splitvane runs on.

A client's own signature (SigV4) covers the host and the body, so it does not survive a proxy. This needs botocore, from
the `aws` extra. A Bedrock API key is an ordinary bearer token, and needs none of this.
"""

import asyncio
import re
import time
from collections.abc import Mapping
from typing import Any

from multidict import CIMultiDict

from splitvane.errors import UserError

_SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 +Credential=[^/]*/\d+/(?P<region>[a-z0-9-]+)/(?P<service>bedrock[a-z-]*)/")
_AWS_URL = re.compile(r"https://(?:[^/]+\.)?bedrock[a-z-]*\.(?P<region>[a-z0-9-]+)\.(?:vpce\.)?(?:amazonaws|api\.aws)")
_OLD_SIGNATURE = ("Authorization", "X-Amz-Date", "X-Amz-Security-Token", "X-Amz-Content-SHA256")
# botocore renews credentials well before they expire, so those that it gives last for at least this long.
_REUSE_SECONDS = 30
_LARGE_BYTES = 2**20


def is_signed(headers: Mapping[str, str]) -> bool:
    return _SIGNATURE.match(headers.get("Authorization", "")) is not None


def is_bedrock(url: str) -> bool:
    return _AWS_URL.match(url) is not None


class Signer:
    def __init__(self) -> None:
        self._session: Any = None
        self._credentials: Any = None
        self._problem = ""
        self._found_at = -float(_REUSE_SECONDS)
        self._finding = asyncio.Lock()

    async def sign(self, method: str, url: str, headers: CIMultiDict[str], body: bytes) -> bool:
        """Replace the signature, and say whether that could be done. Where Bedrock is sure to refuse, raise instead."""
        if time.monotonic() - self._found_at >= _REUSE_SECONDS:
            async with self._finding:
                if time.monotonic() - self._found_at >= _REUSE_SECONDS:
                    await asyncio.to_thread(self._find_credentials)  # It may read files, run a program or call AWS.
        if self._credentials is None:
            if is_bedrock(url):
                raise UserError(f"This call to Bedrock must be signed, but {self._problem}")
            return False
        if len(body) > _LARGE_BYTES:
            await asyncio.to_thread(self._sign, method, url, headers, body)
        else:
            self._sign(method, url, headers, body)
        return True

    def _find_credentials(self) -> None:
        try:
            from botocore.exceptions import BotoCoreError, ClientError
            from botocore.session import Session
        except ImportError:
            self._problem = 'botocore is missing. Install "splitvane[aws]", or use a Bedrock API key.'
        else:
            try:
                self._session = self._session or Session()
                found = self._session.get_credentials()
                self._credentials = found and found.get_frozen_credentials()
                self._problem = "there are no AWS credentials where splitvane runs. Set them as for the AWS CLI."
            except (BotoCoreError, ClientError, RuntimeError) as error:
                self._credentials = None
                self._problem = f"splitvane's AWS credentials failed ({type(error).__name__}). Try the AWS CLI there."
        self._found_at = time.monotonic()

    def _sign(self, method: str, url: str, headers: CIMultiDict[str], body: bytes) -> None:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        old = _SIGNATURE.match(headers.get("Authorization", ""))
        place = _AWS_URL.match(url) or old
        region = place["region"] if place else self._session.get_config_variable("region") or "us-east-1"
        for name in _OLD_SIGNATURE:
            headers.popall(name, None)
        covered = {name: value for name, value in headers.items() if name.lower().startswith(("x-amz", "content-type"))}
        request = AWSRequest(method, url, covered, body)
        SigV4Auth(self._credentials, old["service"] if old else "bedrock", region).add_auth(request)
        headers.update((name, request.headers[name]) for name in _OLD_SIGNATURE if name in request.headers)
