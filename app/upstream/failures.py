"""Whose fault is it? Turns a worker's error reply into one of our types, by its engine's dialect."""

from app.errors import (
    BadStatus,
    EndpointNotSupported,
    GatewayError,
    ModelGone,
    RefusedByWorker,
    WorkerBusy,
)
from app.protocol.replies import Complaint, read_complaint
from app.upstream.link import Link

EXCERPT_BYTES = 300
_MESSAGE_LENGTH = 2000
_NOT_THE_CLIENTS_FAULT = (401, 403, 407, 408, 421, 424)  # 424 is how TGI reports a failed generation.
_QUOTE_BYTES = 12
_SEARCHED_BYTES = 32 * 1024


def classify(
    link: Link, status: int | None, body: bytes, sent: bytes, *, mid_answer: bool = False
) -> GatewayError:
    """`status` is None for an error that came inside a reply with status 200."""
    dialect = link.worker.dialect
    complaint = read_complaint(body)
    said = complaint.message[:_MESSAGE_LENGTH].lower()
    detail = f"status {status or 200}: {excerpt(link, body, sent)}"
    meant = status or (dialect.trusts_status_in_body and complaint.status) or 500
    what = f"answered with status {status}" if status else "reported an error"
    fault = BadStatus(f"The worker {what}.", detail=detail)
    if any(phrase in said for phrase in dialect.fault_phrases):
        return fault
    from_a_proxy = said.startswith("<")  # An HTML 503 means that nothing is behind it.
    if meant == 429 or (meant == 503 and not from_a_proxy) or any(p in said for p in dialect.busy_phrases):
        return WorkerBusy("The worker is busy.", detail=detail)
    if mid_answer:  # The request was good enough to start on.
        return fault
    if meant == 404 and "model" in said and not from_a_proxy:
        return ModelGone("No worker has this model any more.", param="model", detail=detail)
    if status in (404, 405, 501):
        return EndpointNotSupported("No worker of this model serves this endpoint.", detail=detail)
    if 400 <= meant < 500 and meant not in _NOT_THE_CLIENTS_FAULT:
        return _refusal(link, meant, complaint)
    if any(phrase in said for phrase in dialect.mistake_phrases):
        return _refusal(
            link, complaint.status if complaint.status == 422 else 400, complaint._replace(type=None)
        )
    return fault


def _refusal(link: Link, status: int, complaint: Complaint) -> RefusedByWorker:
    """Its text may quote the prompt, so it goes to the client and not to the log."""
    message = complaint.message
    for private in (*link.secrets, *link.addresses):
        message = message.replace(private, "[redacted]")
    if not message or message.startswith("<"):
        message = f"The worker refused the request with status {status}."
    refusal = RefusedByWorker(message[:_MESSAGE_LENGTH], param=complaint.param)
    refusal.status, refusal.code = status, complaint.code
    refusal.type = complaint.type or refusal.type
    return refusal


def excerpt(link: Link, body: bytes, sent: bytes) -> str:
    """The start of a reply for the log, without the worker's key or what it quotes of the request."""
    start = body[: EXCERPT_BYTES * 4]
    for secret in link.secrets:
        start = start.replace(secret.encode(), b"[redacted]")
    start = start[:EXCERPT_BYTES]
    if len(sent) > 2 * _SEARCHED_BYTES:
        sent = sent[:_SEARCHED_BYTES] + sent[-_SEARCHED_BYTES:]
    shown = bytearray(start)
    for at in range(len(start) - _QUOTE_BYTES + 1):
        if start[at : at + _QUOTE_BYTES] in sent:
            shown[at : at + _QUOTE_BYTES] = b"*" * _QUOTE_BYTES
    return shown.decode(errors="replace")
