"""HTML. Every colour is the page's own text colour, thinned, so one style serves light and dark themes."""

import html
from collections.abc import Sequence

from jointlm.report.blocks import Block, Code, Facts, Heading, Paragraph, Table
from jointlm.report.media.layout import paddings, printable

# The doubled class outranks the stripes and alignment that notebooks give to tables.
# The first rule applies only where the report is the whole page.
_STYLE = """
:root:has(> body > .jointlm:only-child) { color-scheme: light dark; padding: 1em }
& { font: 14px/1.45 system-ui, sans-serif; max-width: 60em; --rule: color-mix(in srgb, currentColor 30%, transparent) }
& h3 { font-size: 1.25em; font-weight: 600; margin: .4em 0 .6em }
& h4 { font-size: 1.05em; font-weight: 600; margin: 1.7em 0 .4em }
& p { margin: .5em 0; text-align: left; overflow-wrap: anywhere }
& .note { opacity: .72; font-size: .92em }
& .warning { border-left: 3px solid #d98e04; background: #d98e041c; padding: .4em .8em }
& pre { font: .92em/1.5 ui-monospace, monospace; background: #8882; color: inherit; padding: .6em .9em; margin: .6em 0;
  border-radius: 4px; white-space: pre-wrap; overflow-wrap: anywhere }
& dl { display: grid; grid-template-columns: max-content 1fr; gap: .15em 1.2em; margin: .8em 0 }
& dt, & dd { float: none; width: auto; margin: 0; padding: 0 }
& dt { font-weight: 400; opacity: .72 }
& .scroll { overflow-x: auto; margin: .6em 0 }
& .scroll + .scroll { margin-top: 1.2em }
& table { border-collapse: collapse; margin: 0; width: auto; table-layout: auto; font: inherit; color: inherit;
  font-variant-numeric: tabular-nums; border: solid var(--rule); border-width: 1px 0 }
& table tr:nth-child(n) { background: none; border: 0 }
& table tbody tr:hover { background: #8882 }
& th, & td { padding: .15em .7em; border: 0; text-align: right; white-space: nowrap; vertical-align: top }
& th { font-weight: 600 }
& thead th { border-bottom: 1px solid var(--rule); padding-block: .35em }
& .l { text-align: left; white-space: normal; max-width: 26em; overflow-wrap: break-word }
& th[scope=row].l { max-width: 16em }
& th[colspan].l { padding-top: .55em; max-width: none }
& th[scope=row] { font-weight: 400 }
& .titled th[scope=row] { padding-left: 1.7em }
& [data-pad]::after { content: attr(data-pad); visibility: hidden }
""".replace("&", ".jointlm.jointlm")


def render(title: str, blocks: Sequence[Block]) -> str:
    # Without the last two classes a notebook would typeset whatever stands between two dollar signs.
    opening = '<div class="jointlm tex2jax_ignore mathjax_ignore">'
    heading = [f"<h3>{escape(title)}</h3>"] if title else []
    return "\n".join([opening, f"<style>{_STYLE}</style>", *heading, *map(_block, blocks), "</div>"])


def escape(text: str) -> str:
    """ASCII, so that it reads the same in a page of any encoding."""
    return html.escape(printable(text)).encode("ascii", "xmlcharrefreplace").decode()


def _block(block: Block) -> str:
    match block:
        case Heading(text):
            return f"<h4>{escape(text)}</h4>"
        case Paragraph(text, tone):
            return f'<p class="{tone}">{"<b>Warning:</b> " * (tone == "warning")}{escape(text)}</p>'
        case Code(lines):
            return "<pre>" + "\n".join(map(escape, lines)) + "</pre>"
        case Facts(pairs):
            return "<dl>" + "".join(f"<dt>{escape(k)}</dt><dd>{escape(v)}</dd>" for k, v in pairs) + "</dl>"
        case Table():
            return _table(block)


def _table(table: Table) -> str:
    padding = paddings(table)

    def cell(i: int, text: str, scope: str = "") -> str:
        tag, attributes = ("th", f' scope="{scope}"') if scope else ("td", "")
        attributes += ' class="l"' * (table.align[i] == "l")
        attributes += f' data-pad="{padding[i][text]}"' if not scope and padding[i].get(text) else ""
        return f"<{tag}{attributes}>{escape(text)}</{tag}>"

    lines = ["<thead><tr>" + "".join(cell(i, text, "col") for i, text in enumerate(table.head)) + "</tr></thead>"]
    for group in table.groups:
        title = f'<tr><th scope="rowgroup" colspan="{len(table.head)}" class="l">{escape(group.title)}</th></tr>'
        lines.append(f'<tbody class="titled">{title}' if group.title else "<tbody>")
        for row in group.rows:
            lines.append("<tr>" + "".join(cell(i, text, "" if i else "row") for i, text in enumerate(row)) + "</tr>")
        lines.append("</tbody>")
    return "\n".join(['<div class="scroll"><table>', *lines, "</table></div>"])
