"""`--scheduler`: the connection to a Dask cluster, and its failures as messages."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from jointlm.data import Source, spread
from jointlm.errors import JointlmError
from jointlm.extras import require

_PATIENCE = 10  # seconds for the scheduler to answer, and for its first worker to join


@contextmanager
def on_cluster(address: str, name: str, local: Source) -> Iterator[Source]:
    """The file `name`, which is open here as `local`, for the cluster to read."""
    distributed = require("distributed", "dask")
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it logs a traceback beside each error it raises
    source = spread(name, local)
    try:
        client = distributed.Client(address, timeout=_PATIENCE)
    except (OSError, ValueError) as error:
        raise JointlmError(f"no Dask scheduler answers at {address!r}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
            yield source
        except JointlmError:
            raise
        except Exception as error:  # whatever a worker raised, or the loss of the cluster
            raise JointlmError(
                f"the cluster at {address} failed ({type(error).__name__}: {error}). "
                f"It needs workers that have this version of jointlm and can read {name} at the same path."
            ) from error
