"""Keeping the curves of a run that Ctrl-C has stopped."""

from hermfast.result import Result

_latest: list[Result] = []


def keep_result(result: Result, interrupt: KeyboardInterrupt) -> None:
    """Not on the exception alone, which a notebook forgets at the next error."""
    _latest[:] = [result]
    vars(interrupt)["result"] = result
    interrupt.add_note(
        f"The run stopped at step {result.settings['steps']:,}. Its Result so far is this "
        "exception's .result, and hermfast.last_interrupted() returns it too"
    )


def last_interrupted() -> Result:
    """The Result so far of the last run in this process that Ctrl-C stopped.

    Its curves end at the last measurement. ``train(..., after=last_interrupted())`` continues from
    the step at which the networks stopped.
    """
    if not _latest:
        raise ValueError("no run has been interrupted in this process")
    return _latest[0]
