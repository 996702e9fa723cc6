"""httpx's request and response, without the cost of their constructors.

Those copy the URL and normalise every header, which would be a tenth of a request's cost. These keep the
raw values, which is all that the native transport and `Reply` read, and become whole on first use of
anything else.
"""

from typing import Any

import httpx

Headers = list[tuple[bytes, bytes]]


class Outgoing(httpx.Request):
    def __init__(
        self, method: str, url: httpx.URL, headers: Headers, body: bytes, extensions: dict[str, Any]
    ) -> None:
        self.method, self.url, self.extensions = method, url, extensions
        self.raw_headers, self.body = headers, body

    def __getattr__(self, name: str) -> Any:
        if name not in ("headers", "stream"):
            raise AttributeError(name)
        self.headers, self.stream = httpx.Headers(self.raw_headers), httpx.ByteStream(self.body)
        return getattr(self, name)


class Incoming(httpx.Response):
    def __init__(self, status: int, headers: Headers, stream: httpx.AsyncByteStream) -> None:
        self.status_code, self.raw_headers, self.stream = status, headers, stream

    def __getattr__(self, name: str) -> Any:
        if "is_closed" in self.__dict__:
            raise AttributeError(name)
        whole = httpx.Response(self.status_code, headers=self.raw_headers, stream=self.stream)
        self.__dict__ = whole.__dict__ | self.__dict__
        return getattr(self, name)


def raw_headers(message: httpx.Request | httpx.Response) -> Headers:
    return message.raw_headers if isinstance(message, (Outgoing, Incoming)) else message.headers.raw
