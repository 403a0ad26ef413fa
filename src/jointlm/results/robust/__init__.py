"""Covariances that do not trust the model for Σ: sandwiches and the bootstrap. docs/robust.md has the formulas."""
