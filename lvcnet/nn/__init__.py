"""The torch modules of Mora-Jimenez et al., and the baselines that the paper compares them with."""

from lvcnet.nn.baselines import MLP, ModularNetwork
from lvcnet.nn.knn_lvc import KNNLVC
from lvcnet.nn.lvc import LVC
from lvcnet.nn.network import Network
from lvcnet.nn.piecewise_linear_encoding import PiecewiseLinearEncoding
from lvcnet.nn.slp_lvc import SLPLVC

__all__ = ["KNNLVC", "LVC", "MLP", "SLPLVC", "ModularNetwork", "Network", "PiecewiseLinearEncoding"]
