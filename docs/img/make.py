"""Draw the README's picture, from the trial example. Needs the plot extra and Chromium: python docs/img/make.py"""

import io
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import jointlm
from jointlm.report.blocks import Heading

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parents[1] / "examples"


def svg(figure):
    text = io.StringIO()
    figure.set_figwidth(4.2)
    figure.savefig(text, format="svg")
    return text.getvalue()[text.getvalue().index("<svg") :]


fit = jointlm.fit(EXAMPLES / "trial.jlm", EXAMPLES / "trial.csv")
summary = fit.summary()
top = replace(summary, blocks=summary.blocks[: summary.blocks.index(Heading("Outcomes"))])
page = f"""<!doctype html><meta charset="utf-8">
<body style="display: flex; gap: 36px; align-items: center; margin: 16px 24px; background: white; color: black">
{top.to_html()}<div style="display: grid; gap: 40px">{svg(fit.plot(terms="trt"))}{svg(fit.plot("B"))}</div>"""

with tempfile.TemporaryDirectory() as folder:
    (path := Path(folder) / "page.html").write_text(page, "utf-8")
    # Chromium will not start as root with its sandbox, and this page is our own.
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--hide-scrollbars",
        "--force-device-scale-factor=1.5",
    ]
    shot = ["--window-size=1230,730", f"--screenshot={HERE / 'summary.png'}"]
    subprocess.run(["chromium", *flags, *shot, path.as_uri()], check=True, capture_output=True)
