"""One renderer for each medium. Each escapes for its own, so that a user's names stay text."""
