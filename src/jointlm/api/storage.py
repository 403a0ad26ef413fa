"""Fits as files."""

from jointlm.results.result import Result


class FitStorage:
    _result: Result
