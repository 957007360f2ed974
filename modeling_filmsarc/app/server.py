"""The web app's server. Calls that run the model go through Gradio's queue, and the others are plain routes."""

import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import gradio
from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, HTMLResponse

from ..api.http import is_loopback, listen, stream_body
from ..detector import Prediction
from ..download import MAX_BYTES
from ..errors import InputError
from ..inference.checkpoint import Checkpoint
from ..inference.predict import PredictJob
from ..post import Post
from ..publishing.card import RunRecord
from ..publishing.staging import EXAMPLES_FOLDER, SPACE_FILE, write_examples
from ..report.render import to_data_url
from ..tables.files import read_json
from .labelling import Labelling, LabelState
from .messages import ASSETS, TABLE_FIELDS, Reply, error_reply, render_template
from .post_tab import POST_FIELDS, check_post, open_image_upload
from .table_tab import MAX_POSTS, RUN_FILE, preview_table, score_table
from .uploads import ExpiredError, Uploads

BATCH_SIZE = 8  # small, so that a table's progress moves often
MAX_LABEL_BYTES = 3_000_000
# Gradio has more routes, of which some open a path or a URL that the caller names.
_ROUTES = ("/page/", "/examples/", "/uploads", "/gradio_api/call/", "/gradio_api/startup-events")
_POLICY = "default-src 'self'; script-src 'self' {client}; img-src 'self' data:; style-src 'self' 'unsafe-inline'"
# The report may run no script. The page measures its height, and so needs the same origin.
_RESULT_HEADERS = {"Content-Security-Policy": "sandbox allow-same-origin", "Cache-Control": "no-store"}
# ZeroGPU counts a call against the visitor's own quota only if this client makes it. It needs these routes too.
GRADIO_CLIENT = "https://cdn.jsdelivr.net/npm/@gradio/client@2.7.0/dist/browser.js"
_CLIENT_ROUTES = ("/config", "/gradio_api/info", "/gradio_api/queue/", "/gradio_api/cancel", "/gradio_api/reset")


class AppJob(PredictJob):
    """The one model behind both tabs. `on_gpu` wraps each function that runs it, as ZeroGPU's decorator must."""

    def __init__(
        self, checkpoint: Checkpoint, device: str | None, on_gpu: Callable[[Any], Any] = lambda run: run
    ) -> None:
        super().__init__(checkpoint, device, batch_size=BATCH_SIZE)
        self.detector.engine.prepare_for_images()
        score = super().score

        def score_posts(posts: list[Post]) -> list[Prediction]:
            return score(posts)

        def explain_posts(posts: list[Post]) -> list[Reply]:
            return list(map(self.detector.explain, posts))

        self._score, self._explain = on_gpu(score_posts), on_gpu(explain_posts)

    def score(self, posts: list[Post]) -> list[Prediction]:
        return self._score(posts)

    def explain(self, post: Post) -> Reply:
        return self._explain([post])[0]


def serve_app(
    checkpoint: Checkpoint, device: str | None, examples: str | None, host: str, port: int | None, public: bool
) -> None:
    listen(host, port or 0).close()  # to refuse a taken port before the model is loaded
    with tempfile.TemporaryDirectory() as folder:
        posts, job = write_examples(Path(folder), checkpoint, examples), AppJob(checkpoint, device)
        notices = RunRecord(checkpoint).notices(job.detector.engine.preprocessor)
        app = build_app(job, notices, posts, Path(folder), fetches_urls=is_loopback(host) and not public)
        _launch(app, server_name=host, server_port=port or None, share=False)  # Gradio fails on port 0


def serve_space(space_folder: Path, on_gpu: Callable[[Any], Any]) -> None:
    """Serve what `stage_space` wrote."""
    import torch

    device = "cuda" if torch.cuda.is_available() else None  # ZeroGPU has no driver until a call runs
    space = read_json(space_folder / SPACE_FILE)
    job = AppJob(Checkpoint("@".join(filter(None, (space["model"], space["revision"])))), device, on_gpu)
    with tempfile.TemporaryDirectory() as folder:
        if (space_folder / EXAMPLES_FOLDER).is_dir():
            shutil.copytree(space_folder / EXAMPLES_FOLDER, Path(folder, EXAMPLES_FOLDER))
        _launch(build_app(job, space["notices"], space["examples"], Path(folder), False, GRADIO_CLIENT))


def build_app(
    job: AppJob, notices: list[str], examples: list[Reply], folder: Path, fetches_urls: bool, client: str = ""
) -> gradio.Server:
    """The examples' images lie in `folder`, and uploads go there.

    `client` is the URL of Gradio's client, for a Space. Without it, the page loads nothing from another host.
    """
    app = gradio.Server(title="filmsarc", docs_url=None, redoc_url=None, openapi_url=None)
    uploads, config = Uploads(folder / "uploads"), job.checkpoint.scoring_config
    routes = _ROUTES + _CLIENT_ROUTES if client else _ROUTES
    values = {"notices": notices, "examples": examples, "fetches_urls": fetches_urls, "client": client}
    page = render_template("index.html", config=config, max_posts=MAX_POSTS, fields=TABLE_FIELDS, **values)
    static_files = {f"page/{path.name}": path for path in ASSETS.iterdir() if path.suffix in (".js", ".css")}
    static_files |= {post["image"]: folder / post["image"] for post in examples if "image" in post}

    @app.middleware("http")
    async def restrict(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        # Another site can point a name of its own at this machine, and must not make the app fetch for it.
        is_foreign_host = fetches_urls and not is_loopback(request.url.hostname)
        path = request.scope["path"]
        if is_foreign_host or not (path == "/" or path.startswith(routes)):
            return Response(status_code=404)
        return await respond(request)

    @app.api_route("/", methods=["GET", "HEAD"])
    def index() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _POLICY.format(client=client)})

    @app.get("/page/{name}")
    @app.get("/examples/{name}")
    def static_file(request: Request) -> Response:
        path = static_files.get(request.scope["path"][1:])
        if not path:
            raise HTTPException(404)
        return FileResponse(path, media_type="text/javascript" if path.suffix == ".js" else None)

    @app.post("/uploads")
    async def upload(request: Request, name: str, is_image: bool = False) -> Reply:
        token, path = uploads.create(name)
        with path.open("wb") as file:
            async for block in stream_body(request, MAX_BYTES):
                file.write(block)
        if not is_image:
            return {"token": token}
        return await run_in_threadpool(
            _reply, lambda: {"token": token, "preview": to_data_url(open_image_upload(path))}
        )

    @app.api(name="check")
    def check(token: str, given: dict) -> dict:
        return _reply(
            lambda: check_post(job.explain, config, uploads.file(token) if token else None, _texts(given, POST_FIELDS))
        )

    @app.api(name="preview")
    def preview(token: str, given: dict) -> dict:
        return _reply(lambda: preview_table(uploads.file(token), _texts(given, TABLE_FIELDS)))

    @app.api(name="score", stream_every=0.2)
    def score(token: str, given: dict) -> Iterator[dict]:
        try:
            yield from score_table(job, uploads.file(token), fetches_urls, _texts(given, TABLE_FIELDS))
        except ExpiredError:
            yield {"expired": True}

    _add_result_routes(app, uploads, job.checkpoint, fetches_urls)
    return app


def _add_result_routes(app: gradio.Server, uploads: Uploads, checkpoint: Checkpoint, fetches_urls: bool) -> None:
    @lru_cache(16)
    def open_run(folder: Path, finished_at: int) -> Labelling:
        return Labelling(folder, checkpoint, fetches_urls)

    def labelling(token: str) -> Labelling:
        record = uploads.folder(token) / RUN_FILE
        if not record.exists():
            raise ExpiredError
        return open_run(record.parent, record.stat().st_mtime_ns)

    @app.post("/uploads/{token}/labels")
    async def update_labels(request: Request, token: str) -> Reply:
        try:
            state = LabelState.model_validate_json(
                b"".join([block async for block in stream_body(request, MAX_LABEL_BYTES)])
            )
        except ValueError:
            raise HTTPException(400, "The labels are not as the web app stores them.") from None
        return await run_in_threadpool(_reply, lambda: labelling(token).update(state))

    @app.post("/uploads/{token}/sheets/{sheet_token}")
    def read_sheet(token: str, sheet_token: str, by: str = "") -> Reply:
        return _reply(lambda: labelling(token).read_sheet(uploads.file(sheet_token), by))

    @app.get("/uploads/{token}/{name}")
    def download(token: str, name: str) -> Response:
        try:
            path = uploads.folder(token) / name
            if name.endswith("-report.html"):
                return HTMLResponse(labelling(token).render_report().encode(errors="replace"), headers=_RESULT_HEADERS)
            if name.endswith("-labels.csv"):
                path = path.with_name("labels.csv")
                labelling(token).write_sheet(path)
            elif name not in [scored.name for scored in path.parent.glob("*-scored.csv")]:
                raise ExpiredError
            return FileResponse(path, headers=_RESULT_HEADERS)
        except ExpiredError:
            return Response("This result has expired. Reload the page.", 404, media_type="text/plain")
        except InputError as error:
            return Response(f"There is no report. {error_reply(error)['message']}", 422, media_type="text/plain")


def _launch(app: Any, **options: Any) -> None:
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    server, url, _ = app.launch(ssr_mode=False, quiet=True, prevent_thread_lock=True, **options)
    print(f"The web app is at {url}", flush=True)
    server.get_blocks().block_thread()


def _texts(given: dict[str, Any], names: Iterable[str]) -> dict[str, str]:
    """Return the fields that are given. A browser's string can hold half of an emoji, which UTF-8 cannot."""
    return {name: str(given[name]).encode(errors="replace").decode() for name in names if given.get(name) is not None}


def _reply(work: Callable[[], Reply]) -> Reply:
    try:
        return work()
    except InputError as error:
        return error_reply(error)
    except ExpiredError:
        return {"expired": True}
