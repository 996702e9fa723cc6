"""The console's files. They hold no data, so they need no key: the page asks the admin API for all of it."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from app.errors import NotFound
from app.runtime import LiveSettings

_PAGE, _DEMO_SCRIPT = "index.html", "demo.js"
# Not from `mimetypes`, which on some systems gives scripts a type that browsers refuse to run.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"  # No script can turn a string into markup.
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


def console_routes(settings: LiveSettings, *, demo: bool) -> APIRouter:
    folder = files(__name__) / "static"
    assets = {file.name: file.read_bytes() for file in folder.iterdir() if _type_of(file.name)}
    page = assets.pop(_PAGE)
    if demo:
        page = page.replace(b"<body>", b"<body data-demo>")
    else:
        del assets[_DEMO_SCRIPT]
    routes = APIRouter(prefix="/console", include_in_schema=False)

    def respond(name: str, content: bytes | None) -> Response:
        if content is None or settings.current.admin_key is None:  # A reload can take the key away.
            raise NotFound("Not Found.")
        return Response(content, headers=_HEADERS, media_type=_type_of(name))

    @routes.api_route("", methods=["GET", "HEAD"])
    async def read_page() -> Response:
        return respond(_PAGE, page)

    @routes.get("/")
    async def drop_slash() -> Response:
        """The page's addresses are all relative, so that it also works under a proxy's prefix."""
        return RedirectResponse("../console")

    @routes.get("/{name}")
    async def read_asset(name: str) -> Response:
        return respond(name, assets.get(name))

    return routes


def _type_of(name: str) -> str | None:
    return _TYPES.get(PurePath(name).suffix)
