"""Everything that a user can cause derives from `Error`."""


class Error(Exception):
    """Base of every error that bitsieve raises on purpose."""


class InputError(Error, ValueError):
    """Vectors, ids, metadata, a filter or an option cannot be used. Nothing was written."""


class UnknownIdError(InputError, LookupError):
    """An id that was asked for is not in the index."""


class ModelError(Error):
    """The call would mix vectors of two embedding models."""


class StorageError(Error):
    """The index cannot be found, created or written."""


class CorruptionError(StorageError):
    """A file of the index is missing or does not match its checksum."""


class VersionError(StorageError):
    """The index is in a format that this release does not know."""


class ClusterError(StorageError):
    """Ray, or a shard of a cluster, did not answer."""


class MissingExtraError(Error, ImportError):
    """A feature needs an optional dependency."""


class RecallWarning(UserWarning):
    """A plan cannot reach its recall target on this data."""
