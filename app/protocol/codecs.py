"""Which codec an attempt gets."""

from app.protocol.chunk_codec import ChunkCodec
from app.protocol.codec import Codec
from app.protocol.event_codec import EventCodec
from app.protocol.request import Request
from app.protocol.transcript import Transcript


def codec_for(request: Request, model: str, transcript: Transcript) -> Codec:
    if not request.stream:
        return Codec(request, model, transcript)
    return (ChunkCodec if request.endpoint.stream == "choices" else EventCodec)(request, model, transcript)
