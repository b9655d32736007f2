"""The matrix of a linear step whose coefficients may vary."""

from itertools import count, product

import numpy as np
from scipy.sparse import coo_array, csr_array

from mfpl.ir.evaluate import Evaluator
from mfpl.ir.grid import Array, Axis
from mfpl.ir.step import Step


def assemble_sparse_matrix(step: Step) -> csr_array:
    """Return the matrix of a linear `step`, from the flattened channels to the flattened fields.

    The rows of Dirichlet nodes are empty.

    Nodes that lie too far apart to reach the same node share a colour, and are probed at once.
    """
    grid, evaluate = step.grid, Evaluator(step)
    reach = step.speed + (0 if grid.periodic else max(step.closure - 1, step.edge_width))
    zero = np.zeros((1, step.channels, *grid.shape))
    ends = zero[:, : step.fields]
    forcing = np.ones((1, 1 + max(a.index for a in step.assignments)))  # cancels with `offset`
    offset, entries = evaluate(zero, ends, forcing=forcing), []
    size = 2.0 ** np.ceil(np.log2(1 + 1e20 * abs(offset).max()))  # makes sources negligible
    for sources in product(*(_find_nearest_by_colour(axis, reach) for axis in grid.axes)):
        nodes = np.ravel_multi_index(np.meshgrid(*sources, indexing="ij"), grid.shape).ravel()
        probes = np.zeros((step.channels, step.channels, grid.size))
        probes[..., np.unique(nodes)] = np.eye(step.channels)[..., None]
        probes = probes.reshape(step.channels, *zero.shape[1:])
        response = ((evaluate(size * probes, ends, forcing=forcing) - offset) / size).reshape(
            step.channels, -1
        )
        channel, row = np.nonzero(response)
        entries.append((response[channel, row], row, channel * grid.size + nodes[row % grid.size]))
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return coo_array((values, (rows, columns)), (ends.size, zero.size)).tocsr()


def _find_nearest_by_colour(axis: Axis, reach: int) -> list[Array]:
    """Return, per colour, the index of each node's nearest node of that colour along `axis`.

    Nodes of one colour are more than `2 * reach` nodes apart.
    """
    n, width = axis.nodes, 2 * reach + 1
    wraps_well = (p for p in count(width) if not axis.periodic or p >= n or n % p == 0)
    period = min(next(wraps_well), n)
    index = np.arange(n)
    nearest = []
    for colour in range(period):
        own = index[colour::period]
        line = np.r_[own[-1] - n, own, own[0] + n] if axis.periodic else own
        nearest.append(line[np.searchsorted((line[1:] + line[:-1]) / 2, index)] % n)
    return nearest
