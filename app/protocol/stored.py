"""Requests that name a response which one worker holds."""

from urllib.parse import parse_qsl, quote, urlencode

from app.protocol.endpoints import Endpoint
from app.protocol.request import Request

_PARAMETERS = ("stream", "starting_after", "include", "include[]", "include_obfuscation")


class StoredRequest(Request):
    """Retrieves, cancels or deletes one. Its URL says everything, and it has no body."""

    def __init__(self, endpoint: Endpoint, response_id: str, query: bytes) -> None:
        super().__init__(endpoint, b"{}")
        parameters = [pair for pair in parse_qsl(query.decode("latin-1")) if pair[0] in _PARAMETERS]
        self.response_id, self.body, self.background = response_id, b"", True
        self.stream = endpoint.stream is not None and ("stream", "true") in parameters
        self.target = endpoint.path.format(response_id=quote(response_id, safe=""))
        if parameters:
            self.target += f"?{urlencode(parameters)}"

    def name_model(self, model: str) -> None:
        self.model = model


def reference_in(request: Request) -> str | None:
    """The id of the stored response that a request needs, if it needs one."""
    if isinstance(request, StoredRequest):
        return request.response_id
    previous = request.get("previous_response_id") if request.endpoint.stores else None
    return previous if previous and isinstance(previous, str) else None
