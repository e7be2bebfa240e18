"""The frameworks are optional."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def extra(name: str) -> Iterator[None]:
    """Say how to get what the imports in this block need."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"install this package with its extra, as `palier[{name}]`"
        raise ModuleNotFoundError(f"{error}: {advice}", name=error.name) from error
