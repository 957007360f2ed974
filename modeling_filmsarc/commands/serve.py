import logging
import os
import signal

from ..errors import ArgumentError
from ..inference.checkpoint import Checkpoint
from ..inference.hardware import share_freed_memory
from .flags import Parser, port, positive_int, require_extra

logger = logging.getLogger(__name__)

TOKEN_VARIABLE = "FILMSARC_TOKEN"
GRACE_SECONDS = 25  # for accepted requests after SIGTERM. Kubernetes waits for 30.


def make_parser() -> Parser:
    parser = Parser("serve", epilog=f"If {TOKEN_VARIABLE} is set, requests need it as a bearer token.")
    parser.add_checkpoint()
    parser.add_argument("--host", default="127.0.0.1", help="By default, only this machine can call the API.")
    parser.add_argument("--port", type=port, default=8000, help="0 takes a free one.")
    parser.add_argument("--max_queue", type=positive_int, default=256, help="The number of posts that may wait.")
    parser.add_hardware()
    parser.add_threshold()
    return parser


def main(argv: list[str]) -> int:
    flags = make_parser().parse_intermixed_args(argv)
    require_extra("serve", "fastapi", "prometheus_client", "uvicorn")
    import uvicorn

    from ..api.http import is_loopback, listen
    from ..api.server import MAX_POSTS, build_api

    token = os.environ.get(TOKEN_VARIABLE)
    if flags.max_queue < MAX_POSTS:
        raise ArgumentError(f"--max_queue must be at least {MAX_POSTS}, which one request may hold.")
    if token is not None and not token.strip():
        raise ArgumentError(f"{TOKEN_VARIABLE} is set, and empty. Give it a value, or unset it.")
    share_freed_memory()
    checkpoint = Checkpoint(flags.checkpoint)
    listen(flags.host, flags.port).close()  # to refuse a taken port at once. It opens only when the model is ready.
    detector = checkpoint.load_detector(
        flags.device, flags.dtype, batch_size=flags.batch_size, threshold=flags.threshold
    )
    detector.engine.prepare_for_images()
    api = build_api(detector, flags.max_queue, token and token.strip())
    if not (token or is_loopback(flags.host)):
        logger.warning("Anyone who can reach this port can use it. To require a token, set %s.", TOKEN_VARIABLE)
    with listen(flags.host, flags.port) as listener:
        logger.info(
            "Serving %s at http://%s:%s. /docs describes it.", checkpoint.name, flags.host, listener.getsockname()[1]
        )
        server = uvicorn.Server(uvicorn.Config(api, log_level="warning", timeout_graceful_shutdown=GRACE_SECONDS))
        # uvicorn answers what it has accepted and then sends itself the signal again, which would count as a failure.
        signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
        server.run([listener])
    return 0
