"""Where Redis is, in the terms of both redis-py and Celery."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import Sentinel

from apexq.errors import InvalidSettings

DEFAULT_URL = "redis://127.0.0.1:6379/0"
_TLS_OPTIONS = (
    "ssl_ca_certs",
    "ssl_certfile",
    "ssl_keyfile",
    "ssl_cert_reqs",
    "ssl_check_hostname",
)
_SCHEMES = {
    "redis": "redis",
    "rediss": "rediss",
    "sentinel": "sentinel",
    "unix": "unix",
    "redis+socket": "unix",
}

Node = tuple[str, int]  # a host and a port


class _BadPart(ValueError):
    """Its message names the part of a URL that is wrong, and has none of the URL's text."""


def is_loopback(host: str) -> bool:
    return host.strip("[]") in ("127.0.0.1", "localhost", "::1")


@dataclass(frozen=True, kw_only=True)
class RedisAddress:
    scheme: str
    hosts: tuple[Node, ...]
    path: str
    database: int
    username: str | None
    password: str | None = field(repr=False)
    tls: dict[str, str]
    sentinel_master: str | None
    sentinel_password: str | None = field(repr=False)
    credential_provider: str | None = None  # the dotted name of a class
    open_pool: Callable[[dict[str, Any]], redis.ConnectionPool] | None = field(
        default=None, repr=False
    )

    @classmethod
    def parse(
        cls, url: str, sentinel_master: str | None = None, sentinel_password: str | None = None
    ) -> "RedisAddress":
        try:
            address = cls._parse(url.strip(), sentinel_master, sentinel_password)
        except ValueError as error:
            # Neither the URL nor the parser's message is shown: both can hold the password.
            cause = f", because of its {error}" if isinstance(error, _BadPart) else ""
            raise InvalidSettings(
                f"redis_url cannot be read{cause}. Expected "
                "redis://[[user]:password@]host[:port][/db], the same with rediss:// or "
                "sentinel://, or unix:///path?db=0. Percent-encode any / ? # @ or ; in a password. "
                "The options are credential_provider and, for rediss://, "
                f"{', '.join(_TLS_OPTIONS)}."
            ) from None
        if address.scheme == "sentinel" and not sentinel_master:
            raise InvalidSettings("A sentinel:// redis_url needs the setting sentinel_master.")
        return address

    @classmethod
    def _parse(cls, url: str, master: str | None, sentinel_password: str | None) -> "RedisAddress":
        urls = [urlsplit(each.strip()) for each in url.strip(";").split(";")]
        first = urls[0]
        if any(each.scheme not in _SCHEMES for each in urls):
            raise _BadPart("scheme")
        scheme, query = _SCHEMES[first.scheme], dict(parse_qsl(first.query))
        in_path = "" if scheme == "unix" else first.path.strip("/")
        database = query.pop("db", query.pop("virtual_host", in_path)) or "0"
        if not database.isdigit():
            raise _BadPart("database number")
        password = query.pop("password", first.password and unquote(first.password))
        provider = query.pop("credential_provider", None)
        if query.keys() - (_TLS_OPTIONS if scheme == "rediss" else ()):
            raise _BadPart("options")
        if first.fragment or (len(urls) > 1 and scheme == "unix"):
            raise ValueError
        if "ssl_cert_reqs" in query:  # Celery spells it CERT_REQUIRED
            query["ssl_cert_reqs"] = query["ssl_cert_reqs"].lower().removeprefix("cert_")
        port = 26379 if scheme == "sentinel" else 6379
        return cls(
            scheme=scheme,
            hosts=tuple((each.hostname or "localhost", each.port or port) for each in urls),
            path=first.path if scheme == "unix" else "",
            database=int(database),
            username=unquote(first.username) if first.username else None,
            password=password or None,
            tls={"ssl_cert_reqs": "required", **query} if scheme == "rediss" else {},
            credential_provider=provider,
            sentinel_master=master,
            sentinel_password=sentinel_password,
        )

    def __str__(self) -> str:
        """The URL without its credentials."""
        return self._url("")

    @property
    def is_loopback(self) -> bool:
        return self.scheme == "redis" and is_loopback(self.hosts[0][0])

    @property
    def may_be_cluster(self) -> bool:
        return self.scheme in ("redis", "rediss") and not self.open_pool

    def is_same_database(self, other: "RedisAddress") -> bool:
        def place(address: RedisAddress) -> object:
            hosts = {("" if is_loopback(host) else host, port) for host, port in address.hosts}
            return hosts, address.path, address.database

        return place(self) == place(other)

    @property
    def broker_url(self) -> str:
        user, password = (quote(text or "", safe="") for text in (self.username, self.password))
        url = self._url(f"{user}:{password}@" if user or password else "")
        if self.scheme == "unix":
            url = url.replace("unix", "redis+socket", 1).replace("?db=", "?virtual_host=")
        provider = (
            {"credential_provider": self.credential_provider} if self.credential_provider else {}
        )
        query = urlencode(self.tls | provider)
        suffix = f"{'&' if '?' in url else '?'}{query}" if query else ""
        return ";".join(each + suffix for each in url.split(";"))

    @property
    def broker_options(self) -> dict[str, Any]:
        if self.scheme != "sentinel":
            return {}
        return {
            "master_name": self.sentinel_master,
            "sentinel_kwargs": {"password": self.sentinel_password, "socket_timeout": 1},
        }

    def pool(self, timeout: float, node: Node | None = None) -> redis.ConnectionPool:
        """`node` is one of a cluster, to connect to in place of the first that the URL names."""
        options: dict[str, Any] = {
            "protocol": 2,
            "socket_timeout": timeout,
            "retry": Retry(NoBackoff(), 0),
            "max_connections": 2**31,
        }
        if self.scheme != "unix":
            options |= {"socket_connect_timeout": timeout, "socket_keepalive": True}
        if self.open_pool:
            return self.open_pool(options)
        options["db"] = self.database
        if self.credential_provider:
            options["credential_provider"] = _credential_provider(self.credential_provider)
        else:
            options |= {"username": self.username, "password": self.password}
        if self.scheme == "unix":
            return redis.ConnectionPool(redis.UnixDomainSocketConnection, path=self.path, **options)
        if self.scheme == "sentinel":
            sentinel_kwargs = self.broker_options["sentinel_kwargs"] | {"retry": options["retry"]}
            sentinels: Any = Sentinel(self.hosts, sentinel_kwargs=sentinel_kwargs)
            pool: redis.ConnectionPool = sentinels.master_for(
                self.sentinel_master, **options
            ).connection_pool
            return pool
        host, port = node or self.hosts[0]
        kind = redis.SSLConnection if self.tls else redis.Connection
        options |= {"host": host, "port": port, **self.tls}
        if "ssl_check_hostname" in options:
            options["ssl_check_hostname"] = options["ssl_check_hostname"].lower() != "false"
        return redis.ConnectionPool(kind, **options)

    def _url(self, credentials: str) -> str:
        if self.scheme == "unix":
            return f"unix://{credentials}{self.path}?db={self.database}"
        hosts = ((f"[{host}]" if ":" in host else host, port) for host, port in self.hosts)
        return ";".join(
            f"{self.scheme}://{credentials}{host}:{port}/{self.database}" for host, port in hosts
        )


def _credential_provider(name: str) -> object:
    try:
        kind = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidSettings(
            f"The credential_provider of redis_url is {name!r}; expected the dotted name of a "
            f"class that can be imported. {error}"
        ) from None
    return kind()
