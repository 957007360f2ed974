"""The HTTP API. It takes the endpoint handler's requests, and batches the posts of concurrent ones."""

import asyncio
import json
import secrets
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import prometheus_client as prometheus
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException as StarletteException
from starlette.requests import ClientDisconnect

from .. import __version__
from ..detector import Detector, validate_options
from ..errors import InputError
from ..images import read_image_size
from ..language import is_foreign
from ..post import Post
from ..publishing.handler import MAX_POSTS, REQUEST_LIMITS, ParsedRequest, RequestBody, TooLargeError
from .http import stream_body, while_connected

MAX_BODY_BYTES = REQUEST_LIMITS["characters of base64"] + 10_000_000
MAX_HELD_BYTES = 8 * MAX_BODY_BYTES  # of all unanswered requests
MAX_JSON_VALUES = 200_000  # a parsed value takes far more memory than its bytes
MAX_EXPLAINED_POSTS = 8
LONG_POST_CHARACTERS = 1000
CLIENT_LEFT = 499  # nginx's status for it
_ERROR_STATUSES = {400: "A bad request", 401: "A missing or wrong token", 408: "A stalled upload", 413: "Too large"}
_ERROR_STATUSES |= {429: "The queue is full"}


class Answer(BaseModel):
    """The answer for one post. The first three keys are null if the post has no verdict."""

    model_config = ConfigDict(extra="allow")

    label: Literal["sarcastic", "not_sarcastic"] | None
    score: float | None = None
    probability: float | None
    attributes: list[str]
    writing: str = ""
    notes: list[str]
    note_codes: list[str]
    model: str


class Explanation(Answer):
    logit: float | None
    shares: dict[str, float]
    effects: dict[str, list[dict[str, Any]]]


class Error(BaseModel):
    error: str


@dataclass
class Capacity:
    """Limits concurrent work, and answers 429 when it is full."""

    limit: int
    used: int = 0

    @contextmanager
    def reserve(self, amount: int) -> Iterator[None]:
        if self.used + amount > self.limit:
            raise HTTPException(429, "The server is full. Try again in a moment.", {"Retry-After": "1"})
        self.used += amount
        try:
            yield
        finally:
            self.used -= amount


class Lane:
    """A queue with a thread of its own. Requests take turns in it, so a large one cannot hold up the others.

    A batch is whatever has arrived while the last one ran, so a lone request never waits for company.
    """

    def __init__(self, run_batch: Callable[[list[Any]], list[Any]], batch_size: int) -> None:
        self.run_batch, self.batch_size = run_batch, batch_size
        self.thread = ThreadPoolExecutor(1)
        self.requests: deque[deque[tuple[Any, asyncio.Future[Any]]]] = deque()
        self.worker: asyncio.Task[None] | None = None

    def submit(self, items: list[Any]) -> list[asyncio.Future[Any]]:
        """An item whose future is cancelled is dropped."""
        futures = [asyncio.Future[Any]() for _ in items]
        self.requests.appendleft(deque(zip(items, futures, strict=True)))
        if self.worker is None or self.worker.done():
            self.worker = asyncio.create_task(self._work())
        return futures

    async def _work(self) -> None:
        while self.requests:
            batch: list[tuple[Any, asyncio.Future[Any]]] = []
            while self.requests and len(batch) < self.batch_size:
                waiting = self.requests.pop()
                item, future = waiting.popleft()
                batch += [] if future.done() else [(item, future)]
                if waiting:
                    self.requests.appendleft(waiting)
            if batch:
                await self._run(batch)

    async def _run(self, batch: list[tuple[Any, asyncio.Future[Any]]]) -> None:
        try:
            results = await asyncio.wrap_future(self.thread.submit(self.run_batch, [item for item, _ in batch]))
        except Exception as error:  # it must reach only the request that causes it
            for item, future in batch:
                if len(batch) > 1:
                    await self._run([(item, future)])
                elif not future.done():
                    future.set_exception(error)
            return
        for (_, future), result in zip(batch, results, strict=True):
            if not future.done():
                future.set_result(result)


class Server:
    def __init__(self, detector: Detector, max_queue: int) -> None:
        self.detector = detector
        self.post_capacity, self.byte_capacity = Capacity(max_queue), Capacity(MAX_HELD_BYTES)
        # A batch cannot be stopped when its clients leave, so it holds few costly posts.
        batch_sizes = {"text": MAX_POSTS, "image": 8, "long": 1, "foreign": 8}
        self.lanes = {name: Lane(self._predict_batch, size) for name, size in batch_sizes.items()}
        self.lanes["explain"] = Lane(self._explain_batch, 1)

        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter("filmsarc_requests", "Requests by status", ["status"], registry=registry)
        self.posts = prometheus.Counter("filmsarc_posts", "Posts by outcome", ["outcome"], registry=registry)
        self.seconds = prometheus.Histogram("filmsarc_request_seconds", "The time to answer", registry=registry)
        sizes = (1, 2, 4, 8, 16, 32, 64)
        self.batch_posts = prometheus.Histogram("filmsarc_batch_posts", "Batch sizes", buckets=sizes, registry=registry)
        queued = prometheus.Gauge("filmsarc_queued_posts", "Posts that are not yet answered", registry=registry)
        queued.set_function(lambda: self.post_capacity.used)

    async def predict(self, request: Request) -> Response:
        return await self._respond(request, self._predict)

    async def explain(self, request: Request) -> Response:
        return await self._respond(request, self._explain)

    async def _respond(self, request: Request, work: Callable[[ParsedRequest], Any]) -> Response:
        start, status = time.perf_counter(), 500
        try:
            with ExitStack() as reservations:
                parsed = await self._read(request, reservations)
                answers = await while_connected(request, work(parsed))
            scored = sum("error" not in answer for answer in answers)
            self.posts.labels("scored").inc(scored)
            self.posts.labels("failed").inc(len(answers) + len(parsed.refusals) - scored)
            response = _json_response(parsed.to_response(answers))
            status = 200
            return response
        except HTTPException as error:
            status = error.status_code
            raise
        except asyncio.CancelledError:  # the grace period after SIGTERM has run out
            status = 503
            raise HTTPException(status, "The server is stopping. Try again.", {"Retry-After": "1"}) from None
        except ClientDisconnect:
            status = CLIENT_LEFT
            return Response(status_code=status)
        except (ValueError, RecursionError) as error:
            status = 413 if isinstance(error, TooLargeError) else 400
            raise HTTPException(status, str(error)) from None
        finally:
            self.requests.labels(status).inc()
            self.seconds.observe(time.perf_counter() - start)

    async def _read(self, request: Request, reservations: ExitStack) -> ParsedRequest:
        """Read and parse a request within the limits on size and capacity. Images stay undecoded."""
        reservations.enter_context(self.post_capacity.reserve(1))
        body, values = bytearray(), 0
        async for block in stream_body(request, MAX_BODY_BYTES):
            reservations.enter_context(self.byte_capacity.reserve(len(block)))
            body += block
            values += sum(map(block.count, (b"[", b"{", b",")))
            if values > MAX_JSON_VALUES:
                raise TooLargeError(f"A request may hold {MAX_JSON_VALUES:,} commas and brackets.")
        parsed = await run_in_threadpool(self._parse, body)
        reservations.enter_context(self.post_capacity.reserve(max(0, len(parsed.posts) - 1)))
        return parsed

    def _parse(self, body: bytearray) -> ParsedRequest:
        try:
            data = json.loads(body)
        except ValueError as error:
            raise ValueError(f"The request is not JSON: {error}") from None
        return ParsedRequest(data, self.detector.config.reads_images, read_image_size, errors="return")

    async def _predict(self, request: ParsedRequest) -> list[Any]:
        options, posts = validate_options(request.options), list(map(Post.from_input, request.posts))
        lanes = await run_in_threadpool(lambda: list(map(self._choose_lane, posts, request.sizes)))
        futures: dict[int, asyncio.Future[Any]] = {}
        for lane in set(lanes):
            indices = [index for index in range(len(posts)) if lanes[index] == lane]
            futures.update(zip(indices, self.lanes[lane].submit([posts[index] for index in indices]), strict=True))
        predictions = await asyncio.gather(*(futures[index] for index in range(len(posts))))
        if "threshold" in options:
            predictions = [replace(prediction, threshold=options["threshold"]) for prediction in predictions]
        return [self.detector.to_answer(prediction, options.get("top_k")) for prediction in predictions]

    async def _explain(self, request: ParsedRequest) -> list[Any]:
        if "top_k" in request.options:
            raise ValueError("An explanation does not take `top_k`.")
        if len(request.posts) > MAX_EXPLAINED_POSTS:
            raise TooLargeError(f"A request may ask for {MAX_EXPLAINED_POSTS} explanations.")
        items = [(post, request.options.get("threshold")) for post in request.posts]
        return await asyncio.gather(*self.lanes["explain"].submit(items)) if items else []

    def _choose_lane(self, post: Post, size: Counter[str]) -> str:
        if size["characters of text"] > LONG_POST_CHARACTERS or size["screens"] > 1:
            return "long"
        # The first foreign post loads another model, which the other lanes must not wait for.
        if self.detector.load_multilingual and is_foreign(post.text, self.detector.engine.preprocessor.languages):
            return "foreign"
        return "image" if post.images else "text"

    def _predict_batch(self, posts: list[Post]) -> list[Any]:
        self.batch_posts.observe(len(posts))
        return self.detector.predict_posts(posts)

    def _explain_batch(self, batch: list[tuple[Any, float | None]]) -> list[dict[str, Any]]:
        ((post, threshold),) = batch
        try:
            return [self.detector.explain(Post.from_input(post), threshold=threshold)]
        except InputError as error:
            return [{"error": str(error)}]


def build_api(detector: Detector, max_queue: int, token: str | None) -> FastAPI:
    server = Server(detector, max_queue)
    app = FastAPI(title="filmsarc", version=__version__, summary="Tells whether a post is sarcastic.", redoc_url=None)

    async def check_token(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if not (given and secrets.compare_digest(given.credentials.encode(), str(token).encode())):
            server.requests.labels(401).inc()
            raise HTTPException(401, "Send the token as `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})

    guards = [Depends(check_token)] if token else []
    # The routes stream their bodies, so FastAPI has to be told the schema.
    body = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/RequestBody"}}}, "required": True}
    responses: dict[Any, Any] = {
        status: {"description": text, "model": Error} for status, text in _ERROR_STATUSES.items()
    }
    for path, route, answer in (("/predict", server.predict, Answer), ("/explain", server.explain, Explanation)):
        response_model: Any = answer | list[answer | Error]  # type: ignore[valid-type]
        options: dict[str, Any] = {"response_model": response_model, "responses": responses}
        app.post(path, dependencies=guards, openapi_extra={"requestBody": body}, **options)(route)
    app.post("/", dependencies=guards, include_in_schema=False)(server.predict)  # where an Endpoint's clients post

    @app.get("/health", summary="Answers once the model is loaded")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", dependencies=guards, summary="Metrics for Prometheus")
    async def metrics() -> Response:
        return Response(prometheus.generate_latest(server.registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    @app.exception_handler(StarletteException)
    async def refuse(_: Request, error: StarletteException) -> Response:
        return _json_response({"error": error.detail}, status_code=error.status_code, headers=error.headers)

    body_schema = RequestBody.model_json_schema(ref_template="#/components/schemas/{model}")
    app.openapi()["components"]["schemas"] |= body_schema.pop("$defs") | {"RequestBody": body_schema}
    return app


def _json_response(content: Any, **options: Any) -> Response:
    """Write ASCII, since an answer may repeat half of an emoji, which UTF-8 cannot hold."""
    return Response(json.dumps(content), media_type="application/json", **options)
