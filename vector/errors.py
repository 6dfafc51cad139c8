"""The errors that memspace raises before anything runs."""


class PolicyError(ValueError):
    """A policy or a type was built from parameters that no hardware can serve."""


class UsageError(TypeError):
    """An operation was given the wrong kind of argument. A compiler re-raises it as its own."""


class TooLarge(PolicyError, UsageError):
    """A size is past a limit, whether that shows on the host or in a kernel."""


class LaneError(UsageError, IndexError):
    """A constant lane number lies outside its vector."""
