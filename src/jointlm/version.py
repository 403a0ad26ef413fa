"""The version, which the build and stored results both read."""

__version__ = "0.2.0"
