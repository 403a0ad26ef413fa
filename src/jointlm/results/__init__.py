"""Estimates with their labels: fitting, checks, tests and predictions."""
