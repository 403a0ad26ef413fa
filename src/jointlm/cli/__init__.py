"""The `jointlm` command. Only a command that reads data imports NumPy and pandas, and only once it runs."""

import gc
import os
import signal
import sys


def main() -> None:
    # A quarter of a small fit's time would go to BLAS threads that get no work, and to searching imports for garbage.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    # Unwind as Ctrl-C does, so that temporary files are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        from jointlm.cli.commands import jointlm
        from jointlm.cli.terminal import run

        status = run(jointlm, sys.argv[1:])
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # from here on, Python would answer Ctrl-C with a traceback
    gc.freeze()  # spares the last search
    sys.exit(status)
