"""Results as files. Nothing is imported here, because `jointlm fmt` needs `writing` and has no time for NumPy.

writing     a file is replaced whole or not at all
record      a fit's results as JSON, for people and for other programs
saved       a fit as JSON from which it can be loaded; docs/saved-fits.md gives the format
"""
