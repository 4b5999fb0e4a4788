"""Blocks of the accelerator, as components for other Amaranth designs.

The names here are public, and `docs/gateware.md` describes them. Each block is made of the units
that the core itself uses.
"""

from boards.core import CoreConfig
from llamaranth.gateware.attention import Attention
from llamaranth.gateware.decoder import Decoder
from llamaranth.gateware.mac_array import MacArray
from llamaranth.gateware.memory_model import memory_model
from llamaranth.gateware.packing import ModelImage, from_fixed, pack_matrix, pack_model, to_fixed
from llamaranth.gateware.rms_norm import RmsNorm
from llamaranth.gateware.rope import Rope
from llamaranth.gateware.swiglu import SwiGlu
from llamaranth.gateware.values import ELEMENT
from llamaranth.gateware.weight_streamer import WeightStreamer

__all__ = [
    "ELEMENT",
    "Attention",
    "CoreConfig",
    "Decoder",
    "MacArray",
    "ModelImage",
    "RmsNorm",
    "Rope",
    "SwiGlu",
    "WeightStreamer",
    "from_fixed",
    "memory_model",
    "pack_matrix",
    "pack_model",
    "to_fixed",
]
