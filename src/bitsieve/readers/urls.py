"""Keeping passwords out of messages and reports."""

import re


def redact(source: object) -> str:
    """A path or URL, fit to be shown."""
    # One slash is enough, as `Path` folds the two. The last @ ends a password that was not escaped.
    text = re.sub(r"([?&]\w*password=)[^&]*", r"\1***", str(source), flags=re.IGNORECASE)
    return re.sub(r"^([\w+]{2,}:/+[^:/]*):.*@", r"\1:***@", text, flags=re.DOTALL)
