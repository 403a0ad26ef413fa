"""How a fit and a model show themselves."""

from jointlm.results.result import Result


class FitDisplay:
    _result: Result


class ModelDisplay:
    pass
