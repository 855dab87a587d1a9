"""The errors for target cumulants that cannot be met."""


class ImpossibleCumulantsError(ValueError):
    """No distribution has these cumulants."""


class OutOfReachError(ValueError):
    """Some distribution may have these statistics, but no model of this degree was found to."""
