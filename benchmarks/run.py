"""Time cosmoflash beside its peers, and print the tables of docs/performance.md.

Usage: COSMOFLASH_DATA=... python benchmarks/run.py [peers] [single] [batches] [likelihoods] [others]
It needs Linux, the dev extra, cosmopower-jax and jaxace; COSMOSIS_PREFIX names an environment with CosmoSIS.
"""

import os
import sys
from itertools import chain

CORES = os.sched_getaffinity(0)
os.sched_setaffinity(0, {min(CORES)})  # before NumPy and JAX size their thread pools
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OMP_NUM_THREADS"):
    os.environ.pop(variable, None)


def main(wanted: list[str]) -> None:
    """Print the tables asked for."""
    import beside_peers
    import interfaces
    from timing import table

    tables = {
        "single": ("One cosmology", interfaces.SINGLE, interfaces.single()),
        "batches": ("Batches", interfaces.BATCHES, interfaces.batches(CORES)),
        "likelihoods": ("Likelihoods", interfaces.LIKELIHOODS, interfaces.likelihoods()),
        "others": ("Other ways in", interfaces.OTHERS, interfaces.others()),
        # Last, because candl switches JAX to float64.
        "peers": (
            "Beside the peers",
            beside_peers.HEADER,
            chain(
                beside_peers.start_up(), beside_peers.spectra(), beside_peers.converted(), beside_peers.likelihoods()
            ),
        ),
    }
    for name, arguments in tables.items():
        if name in wanted or not wanted:
            table(*arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
