"""The intermediate representation: grids, and the steps in which every scheme is written."""

from mfpl.ir.assignment import CLOCKS, FUNCTIONS, Assignment, Read, Shift
from mfpl.ir.evaluate import (
    Evaluator,
    Values,
    compute_edge_terms,
    convert_like,
    gather_edge_inputs,
    pad_with_ghosts,
)
from mfpl.ir.graph import Graph, Operand, Value
from mfpl.ir.grid import Array, Axis, End, Ends, Grid
from mfpl.ir.node_array import NodeArray
from mfpl.ir.schedule import Extent
from mfpl.ir.step import (
    LAST_COURANT,
    SHORTEST,
    SLOWEST,
    AdaptiveSubstepping,
    Margin,
    Step,
    expand_edge_datum,
)
from mfpl.ir.validation import is_valid_grid, is_valid_step
