"""What the service tells Prometheus."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self, queued_posts: Callable[[], float]) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("filmsarc_requests", "Requests, by their status", ["status"], registry=own)
        self.posts = Counter("filmsarc_posts", "Posts that were scored or that failed", ["outcome"], registry=own)
        self.seconds = Histogram("filmsarc_request_seconds", "The time to answer a request", registry=own)
        sizes = (1, 2, 4, 8, 16, 32, 64)
        self.batch_posts = Histogram("filmsarc_batch_posts", "Posts in a batch", buckets=sizes, registry=own)
        Gauge("filmsarc_queued_posts", "Posts that are not yet answered", registry=own).set_function(queued_posts)
