"""A spec and its data to designs, restrictions and summaries.

first look (study) ──▶ one pass (tally) ──▶ designs, restrictions (problem) ──▶ the core's stack (stacking)
"""
