"""The two ways in which target cumulants can fail."""


class ImpossibleCumulantsError(ValueError):
    """No distribution has these cumulants."""


class OutOfReachError(ValueError):
    """Some distribution may have these statistics, but no model of this degree was found to."""
