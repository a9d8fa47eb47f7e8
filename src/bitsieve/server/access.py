"""Who may ask: checks on Host, Origin and the token."""

import functools
import hmac
from urllib.parse import urlsplit

from bitsieve.server.settings import Settings, address_of, is_loopback
from bitsieve.server.wire import Refusal

# These hold nothing from the index. A browser cannot send the token until it has the page.
_PUBLIC = ("/", "/health", "/docs", "/openapi.json")


def _hostname(authority: str) -> str:
    try:
        return "" if "@" in authority else urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


class Access:
    def __init__(self, settings: Settings) -> None:
        self._names = {_hostname(name) or name for name in settings.allowed_hosts}
        self._bound = settings.host.lower()
        self._token = settings.token and settings.token.encode()
        self._is_ours = functools.lru_cache(64)(self._names_us)

    def _names_us(self, host: bytes) -> bool:
        name = _hostname(host.decode("latin-1"))
        # Only a name can be pointed at this machine by someone else's DNS.
        any_address = not is_loopback(self._bound) and address_of(name) is not None
        return is_loopback(name) or any_address or name == self._bound or name in self._names

    def check(self, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        host = headers.get(b"host", b"")
        if not self._is_ours(host):
            raise Refusal(403, "this Host is not the server's; --allow-host adds a name")
        if (origin := headers.get(b"origin")) is not None:
            authority = origin.partition(b"://")[2]
            if authority != host and _hostname(authority.decode("latin-1")) not in self._names:
                raise Refusal(403, "requests from another site's pages are refused")
        if self._token and (method == "POST" or not (path in _PUBLIC or path.startswith("/docs/"))):
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token, self._token):
                raise Refusal(401, "this needs the server's token, as: Authorization: Bearer TOKEN")
