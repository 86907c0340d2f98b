"""A gRPC channel, and the producers that end with it."""

import threading
from collections.abc import Callable
from urllib.parse import urlsplit

import grpc

from sluice._engine import Engine
from sluice._errors import ClosedError
from sluice._retry import MAX_BACKOFF
from sluice._types import TLS, ProducerOptions
from sluice.v1.ingest_pb2_grpc import IngestServiceStub

_OPTIONS = (
    ("grpc.primary_user_agent", "sluice-python"),
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", int(MAX_BACKOFF * 1000)),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
)


class Connection:
    def __init__(self, url: str, tls: TLS | None) -> None:
        self._channel = _dial(url, tls)
        self._stub = IngestServiceStub(self._channel)
        self._lock = threading.Lock()  # Guards the two below.
        self._engines: list[Engine] = []
        self._closed = False

    def engine(self, token: Callable[[], str] | None, stream: str, options: ProducerOptions) -> Engine:
        engine = Engine(self._stub, token, stream, options)
        with self._lock:
            if self._closed:
                raise ClosedError("closed", "the client is closed")
            self._engines = [*(e for e in self._engines if not e.ended), engine]
        return engine

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for engine in self._engines:
            engine.abort()
        self._channel.close()


def _dial(url: str, tls: TLS | None) -> grpc.Channel:
    """Its error does not quote the URL, which may hold a password."""
    u = urlsplit(url)
    if u.scheme not in ("http", "https") or not u.hostname or "@" in u.netloc or u.path.strip("/") or u.query:
        raise ValueError("the gateway's URL must be http://HOST[:PORT] or https://HOST[:PORT], and no more")
    host = f"[{u.hostname}]" if ":" in u.hostname else u.hostname
    if u.scheme == "http":
        if tls:
            raise ValueError("tls is set, so the URL must start with https")
        return grpc.insecure_channel(f"dns:///{host}:{u.port or 80}", _OPTIONS)
    tls = tls or TLS()
    credentials = grpc.ssl_channel_credentials(tls.root_certificates, tls.private_key, tls.certificate_chain)
    return grpc.secure_channel(f"dns:///{host}:{u.port or 443}", credentials, _OPTIONS)
