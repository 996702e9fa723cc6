"""Runs the gateway's own continuation probe, so that the verdict is the one that the gateway will reach."""

from contextlib import nullcontext

from app.cli.check.findings import Finding, Verdict
from app.errors import GatewayError
from app.protocol.endpoints import CHAT, Endpoint
from app.router.continuation_probe import ProbeInconclusive, can_continue
from app.upstream.client import WorkerClient

_CHAT_FIXES = {
    "ollama": "Give the model a template that leaves a last assistant message open.",
    "llamacpp": "Upgrade llama-server, and run it without --no-prefill-assistant.",
}
_CHAT_FIX = "Use an engine and a template that honour continue_final_message."


async def continuation(
    check: str, upstream: WorkerClient, model: str, endpoint: Endpoint, engine: str | None, mode: str
) -> Finding:
    try:
        continues = await can_continue(lambda: nullcontext(upstream), model, endpoint)
    except (ProbeInconclusive, GatewayError, TimeoutError):
        return Finding(check, Verdict.UNKNOWN, "the probe failed or timed out", "Try again when it is idle.")
    if continues and engine == "tidegate":
        return Finding(check, Verdict.WORKS, "on the workers that answered; a move needs two such workers")
    if continues:
        unused = ", but continuation is set to off" if mode == "off" else ""
        return Finding(check, Verdict.WORKS, f"it can finish another worker's answer{unused}")
    if mode == "on":
        detail = "it does not continue a begun answer, yet continuation is set to on"
        return Finding(check, Verdict.BROKEN, detail, "Set continuation to auto, or answers may start over.")
    fix = _CHAT_FIXES.get(engine or "", _CHAT_FIX) if endpoint is CHAT else ""
    return Finding(check, Verdict.NOT_OFFERED, "it does not continue a begun answer", fix)
