"""Waiting for Ray, and raising what went wrong there as bitsieve's own errors."""

from collections.abc import Mapping
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from bitsieve.errors import ClusterError, Error

RETRIES = 3  # of a task whose process or node has died


def result(call: Any, what: str, timeout: float | None = None) -> Any:
    try:
        return ray.get(call, timeout=timeout)
    except RayTaskError as error:
        if isinstance(error.cause, Error):
            raise error.cause from None
        raise ClusterError(f"{what} failed: {error.cause!r}") from error
    except GetTimeoutError:
        raise ClusterError(f"{what} did not answer in time") from None
    except RayError as error:
        raise ClusterError(f"{what} did not answer: {error}") from error


def results(calls: Mapping[int, Any], timeout: float | None = None) -> dict[int, Any]:
    """Each shard's answer. No error is raised while another shard still works, short of the timeout."""
    if calls:
        ray.wait(list(calls.values()), num_returns=len(calls), timeout=timeout)
    return {number: result(call, f"shard {number}", timeout and 0.05) for number, call in calls.items()}
