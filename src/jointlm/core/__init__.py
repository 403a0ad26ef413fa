"""Arrays to arrays. docs/methods.md derives every formula here, in the same notation.

rows ──summary──▶ Part ──system──▶ System ──moments | likelihood──▶ Estimate
"""
