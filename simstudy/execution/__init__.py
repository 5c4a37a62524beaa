"""Running fits: one replication, the process that guards it, and the Dask driver around that."""


class RunError(RuntimeError):
    """A run could not go on. The message says why, and what was finished is stored."""
