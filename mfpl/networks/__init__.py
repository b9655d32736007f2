"""The networks, as torch modules that can also record themselves as steps."""

from mfpl.networks.correction import Correction
from mfpl.networks.differences import build_centred_differences, build_edge_differences
from mfpl.networks.model import Batch, CorrectionModel
from mfpl.networks.multi_fidelity import MultiFidelity
from mfpl.networks.network import FADE_END, FADE_START, OTHER_WEIGHTS, LinearNetwork, Network
from mfpl.networks.operations import ACTIVATIONS, Margins, TensorOperations, list_box_shifts
from mfpl.networks.parameters import RangedParameter
from mfpl.networks.spec import ModelSpec
