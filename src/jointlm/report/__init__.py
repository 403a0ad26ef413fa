"""How results show themselves. A report is described once, as a `Document`; `media` renders it and knows no statistics."""
