"""Waiting for Ray, and raising what went wrong there as bitsieve's own errors."""

import time
from collections.abc import Mapping
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from bitsieve.errors import ClusterError, Error

RETRIES = 3  # of a task whose process or node has died


def outcome(call: Any, what: str, timeout: float | None = None) -> Any:
    """The answer, or the error. Take every call's outcome, since Ray logs each error that nobody takes."""
    try:
        return ray.get(call, timeout=timeout)
    except RayTaskError as error:
        return error.cause if isinstance(error.cause, Error) else ClusterError(f"{what} failed: {error}")
    except GetTimeoutError:
        return ClusterError(f"{what} did not answer in time")
    except RayError as error:
        return ClusterError(f"{what} did not answer: {error}")


def result(call: Any, what: str, timeout: float | None = None) -> Any:
    if isinstance(answer := outcome(call, what, timeout), Error):
        raise answer
    return answer


def outcomes(calls: Mapping[int, Any], timeout: float | None) -> dict[int, Any]:
    """By shard, with one timeout for all."""
    start = time.monotonic()
    return {
        number: outcome(call, f"shard {number}", timeout and max(start + timeout - time.monotonic(), 0.001))
        for number, call in calls.items()
    }


def results(calls: Mapping[int, Any], timeout: float | None = None) -> dict[int, Any]:
    """Each shard's answer. No error is raised while another shard still works, short of the timeout."""
    answers = outcomes(calls, timeout)
    for answer in answers.values():
        if isinstance(answer, Error):
            raise answer
    return answers
