"""What the probes of `sim.probes` count. A harness numbers them as `PROBES` does."""

WAITS = {
    "weights": "for weights from memory",
    "cache": "for keys and values from memory",
    "drain": "for its last rows to leave",
    "full_queue": "for room in a queue",
    "tables": "while RoPE's table or the program loads",
    "state": "while a recurrent state is updated",
    "vector": "for the vector that it reads next",
    "tile": "for a tile's softmax",
    "cache_write": "for this position to reach the cache",
    "control": "between operations and steps",
}
"""Why the array waits. A cycle counts for the first that holds, and the last always does."""

UNITS = (
    "array",
    "scaler",
    "rms_norm",
    "rope",
    "softmax",
    "swiglu",
    "cache_writer",
    "sampler",
    "recurrent",
)
"""A unit is busy in a cycle in which it takes a word, a row or a byte, in any column."""

ARRAY_STATES = ("array", *WAITS)
# The harness takes the array's states from the front, and the three marks from the end.
PROBES = (*ARRAY_STATES, *UNITS[1:], "running", "step_end", "place")
LAYER_SHIFT = 8
"""The probe `place` has the layer above the operation."""
