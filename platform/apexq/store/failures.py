"""Tells Redis's errors apart, and says what to do about each."""

import re

import redis
from redis.exceptions import MasterDownError, OutOfMemoryError, ReadOnlyError

from apexq.store.address import RedisAddress
from apexq.store.cluster import SlotUnavailable


class TooFewReplicas(redis.RedisError):
    """Its message says what to do."""


_TEMPORARY_ERRORS = (
    redis.ConnectionError,  # This includes LOADING, which a server answers while it starts.
    redis.TimeoutError,
    redis.InvalidResponse,
    MasterDownError,
    ReadOnlyError,
    OutOfMemoryError,
    TooFewReplicas,
)
# redis-py has no class for these error codes, so it leaves them at the start of the message.
# It strips every code for which it has a class, so such a code would never match here.
_TEMPORARY_REFUSALS = ("BUSY ", "MISCONF ", "NOREPLICAS ", "UNBLOCKED ")


def is_temporary(error: redis.RedisError) -> bool:
    return isinstance(error, _TEMPORARY_ERRORS) or str(error).startswith(_TEMPORARY_REFUSALS)


def is_unknown_command(error: redis.ResponseError) -> bool:
    """True if the server lacks or forbids the command, which each service words differently.

    An error that has its own class or a temporary code means something else, whatever its words.
    For example, a full Redis answers "command not allowed when used memory > 'maxmemory'".
    """
    words = str(error).lower()
    return (
        type(error) is redis.ResponseError
        and not is_temporary(error)
        and "user_function" not in words  # An error inside a script names its line this way.
        and re.search("unknown (sub)?command|unsupported|not (support|allow|avail)", words)
        is not None
    )


def explain(error: redis.RedisError, address: RedisAddress) -> str:
    """For a temporary error that has lasted too long."""
    problem = f"Redis at {address} is unavailable: {str(error).rstrip('.')}."
    if isinstance(error, TooFewReplicas):
        return problem
    if isinstance(error, SlotUnavailable):
        return f"{problem} Try again once the failover or the resharding has ended."
    if isinstance(error, OutOfMemoryError):
        return (
            f"{problem} Its memory is full, so it cannot load the function library that this "
            f"release of apexq needs. Raise maxmemory, or free memory by deleting other programs' "
            f"keys."
        )
    if isinstance(error, MasterDownError | ReadOnlyError):
        return (
            f"{problem} It is a replica, and apexq needs the primary. Wait for the failover to "
            f"end, or point redis_url at the primary."
        )
    start = " `apexq dev` starts one." if address.is_loopback and not address.password else ""
    return f"{problem} Check that it is running, and that redis_url is right.{start}"
