"""Runs the gateway's own continuation probe, so that the verdict is the one that the gateway will reach."""

from app.cli.check.findings import Finding, Verdict
from app.errors import GatewayError
from app.protocol.endpoints import CHAT, Endpoint
from app.router.continuation_probe import Inconclusive, can_continue
from app.upstream.link import Link

_CHAT_FIXES = {
    "ollama": "Give the model a template that leaves a last assistant message open.",
    "llamacpp": "Upgrade llama-server, and run it without --no-prefill-assistant.",
}
_CHAT_FIX = "Use an engine and a template that honour continue_final_message."


async def continuation(check: str, link: Link, model: str, endpoint: Endpoint, engine: str | None) -> Finding:
    try:
        continues = await can_continue(link, model, endpoint)
    except (Inconclusive, GatewayError, TimeoutError):
        return Finding(check, Verdict.UNKNOWN, "the probe failed or timed out", "Try again when it is idle.")
    mode = link.worker.config.continuation or link.settings.continuation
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
