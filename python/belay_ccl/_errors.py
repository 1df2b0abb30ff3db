"""An exception for each of the library's statuses."""

from __future__ import annotations

from typing import ClassVar

from ._native import FIRST_FAILURE, lib, text

_BY_STATUS: dict[int, type[BelayError]] = {}


class BelayError(Exception):
    """The base of all of Belay's exceptions."""

    status: ClassVar[int]  # the belay_status
    rank: int | None = None  # the rank to blame, if there is one
    op: int | None = None  # this rank's first unfinished collective, counted from 0

    def __init_subclass__(cls, status: int | None = None) -> None:
        if status is not None:
            cls.status = status
            _BY_STATUS[status] = cls


class RefusedError(BelayError):
    """Nothing was posted, and the communicator is unharmed."""


class AgainError(RefusedError, status=-1):
    """Too much is in flight: post again once a token has ended."""


class InvalidError(RefusedError, ValueError, status=-2):
    """An argument or an option is wrong."""


class UnsupportedError(RefusedError, status=-3):
    """This build or this machine cannot do it."""


class NoMemoryError(RefusedError, MemoryError, status=-4):
    """Memory is short."""


class StaleError(RefusedError, status=-5):
    """The communicator or window is destroyed, or belongs to the process that forked this one."""


class FailedError(BelayError):
    """The communicator has failed. Pending tokens and later posts all give the first cause."""


class DeadlineError(FailedError, status=-16):
    """An operation did not finish by its deadline."""


class PeerDeadError(FailedError, status=-17):
    """A rank died, or left while it was still needed."""


class PeerSilentError(FailedError, status=-18):
    """A rank hung, or was cut off, for peer_timeout."""


class LinkError(FailedError, status=-19):
    """No rail is left to a rank that is known to be alive."""


class MismatchError(FailedError, status=-20):
    """Ranks disagree on an operation, or on who is who."""


class DeviceError(FailedError, status=-21):
    """CUDA reported an error."""


class ResourceError(FailedError, status=-22):
    """A rank ran out of memory, descriptors or the like."""


class AbortedError(FailedError, status=-23):
    """This rank or another aborted."""


class ExcludedError(FailedError, status=-24):
    """The others went on without this rank."""


class NoQuorumError(FailedError, status=-25):
    """Too few ranks can be reached to go on."""


class InternalError(FailedError, status=-26):
    """A bug in Belay."""


def error_for(status: int, message: str | None = None) -> BelayError:
    kind = _BY_STATUS.get(status, FailedError if status <= FIRST_FAILURE else RefusedError)
    return kind(message or f"{text(lib.status_name(status))}: {kind.__doc__}")


def refusal(status: int) -> BelayError:
    """For the call that this thread has just made."""
    return error_for(status, text(lib.last_error()))


def checked(result: int) -> int:
    """The result of a call that gives a number or a negative status."""
    if result < 0:
        raise refusal(result)
    return result


def failure_of(handle: int) -> BelayError | None:
    pointer = lib.comm_failure(handle)
    if not pointer:
        return None
    record = pointer.contents
    error = error_for(record.cause, text(record.message))
    error.rank = record.rank if record.rank >= 0 else None
    error.op = record.op
    return error
