"""A report, ready for any medium."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jointlm.errors import SpecError, listing
from jointlm.report.blocks import Block
from jointlm.report.media import html, latex, markdown, text

FORMATS: dict[str, Callable[[str, Sequence[Block]], str]] = {
    "text": text.render,
    "markdown": markdown.render,
    "html": html.render,
    "latex": latex.render,
}


@dataclass(frozen=True, repr=False)
class Document:
    """Prints as text, and shows as HTML in a notebook."""

    title: str
    blocks: tuple[Block, ...]

    def render(self, format: str = "text") -> str:
        """As "text", "markdown", "html" or "latex"."""
        if not isinstance(format, str) or format not in FORMATS:
            raise SpecError(f"there is no format {format!r}. The formats are {listing(map(repr, FORMATS))}.")
        return FORMATS[format](self.title, self.blocks)

    def to_text(self) -> str:
        """Within 100 columns."""
        return self.render("text")

    def to_markdown(self) -> str:
        """With GitHub's tables."""
        return self.render("markdown")

    def to_html(self) -> str:
        """One element with its own style, which takes the colours of the page around it."""
        return self.render("html")

    def to_latex(self) -> str:
        """To input in a document that uses the packages booktabs and longtable."""
        return self.render("latex")

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return {"text/plain": self.to_text(), "text/html": self.to_html()}
