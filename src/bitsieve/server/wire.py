"""JSON in and out, and the status that each error gets."""

import logging
from typing import Any, TypeVar

import msgspec

from bitsieve import errors
from bitsieve.server.messages import Problem

Message = TypeVar("Message")

encode = msgspec.json.Encoder().encode
log = logging.getLogger("bitsieve.server")

_STATUSES: dict[type[Exception], int] = {  # the first match counts
    errors.UnknownIdError: 404,
    errors.ModelError: 409,
    errors.CorruptionError: 500,
    errors.InputError: 400,
    errors.MissingExtraError: 400,
    errors.Error: 503,
    OSError: 503,
}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def decode(body: bytes, kind: type[Message]) -> Message:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise errors.InputError(f"the body is not valid: {error!s:.300}") from None


def problem(error: Exception, index: Any) -> tuple[int, bytes]:
    """A status and a body, which does not say where the index is kept."""
    if isinstance(error, Refusal):
        return error.status, encode(Problem(str(error)))
    if isinstance(error, RecursionError):
        error = errors.InputError("the body is nested too deeply")
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
    if status >= 500:
        log.error("a request failed", exc_info=error)
    if not isinstance(error, errors.Error):
        return status, encode(Problem("the server could not do this; its log has the cause"))
    message = str(error).replace(str(index.path), "the index")
    return status, encode(Problem(message, type(error).__name__))
