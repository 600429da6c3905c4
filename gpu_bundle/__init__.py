"""The GPU checks as files that can be carried to an offline host: see docs/gpu.md.

`host.py` runs there before anything is installed, so it and all that it imports use only the standard library.
"""


class BundleError(Exception):
    """A problem that the user can fix. The message has the cause, and then the fix."""
