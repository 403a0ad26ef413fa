"""What a fit must work out before it is saved, to answer the same questions without its rows."""

from contextlib import suppress
from math import prod

from jointlm.errors import JointlmError
from jointlm.results.questions import census, diagnostics
from jointlm.results.questions.glance import glance
from jointlm.results.questions.sensitivity import sensitivity
from jointlm.results.result import Result

_MOST_CELLS = 1_000  # combinations of levels whose counts are kept; more would come close to being the rows


def remember_all(result: Result) -> None:
    """A question that this fit refuses is left out."""
    for question in (sensitivity, glance, diagnostics.tests, _for_means):
        with suppress(JointlmError):
            question(result)


def _for_means(result: Result) -> None:
    if all(prod(len(setting.values) for setting in own.values()) <= _MOST_CELLS for own in census.settings(result)):
        census.frequencies(result)
