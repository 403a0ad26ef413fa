"""How results show themselves. A report is described once, as a `Document`, and `media` renders it."""
