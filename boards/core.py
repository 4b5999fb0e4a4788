"""The build parameters of one core."""

from dataclasses import dataclass

# A state is written a slice at a time.
RECURRENT_BUS_WIDTH = 64
_NARROWEST_PORT = 32

_POWERS_OF_TWO = {
    "lanes": (8, 256),
    "bus_width": (32, 512),
    "ports": (1, 4),
    "buffer_words": (16, 8192),
    "burst_words": (1, 256),
    "program_depth": (16, 256),
    "result_depth": (16, 1024),
}
_RANGES = {
    "columns": (1, 8),
    "address_width": (16, 64),
    "max_dim": (16, 1 << 14),
    "max_hidden": (16, 1 << 16),
    "max_head_dim": (8, 256),
    "max_vocab": (64, 1 << 20),
    "max_context": (64, 1 << 20),
}


@dataclass(frozen=True, kw_only=True)
class CoreConfig:
    """Speed parameters and capacities. A core runs any model within its capacities.

    A *word* is `lanes` bytes: what the MAC array takes in one cycle. The weight buffer holds
    `buffer_words` of them, and a read burst at most `burst_words`. Each of the `columns`
    multiplies that word by another vector: a prompt token, or a query head of one KV group.
    `head_norms` builds the norms on Q and K heads that Qwen3 needs, and `recurrent` the
    operations of xLSTM and Mamba. With `sleep`, idle units have their registers disabled. That
    saves power and most of a simulator's time, but the enables make a large design slow to route.
    `logit_filter` lets a host on a slow link sample from the largest logits alone. With
    `speculate`, the columns that a sample leaves idle check guesses of the tokens after it. A
    core of one column has none idle, and its `speculate` is always false. The core pauses once
    `result_depth` steps' results wait for the host.

    The IP core shares its `bus_width` equally among `ports` AXI masters. With `axi3` they keep to
    AXI3, as a Zynq-7000 needs.
    """

    lanes: int
    columns: int = 1
    bus_width: int
    address_width: int = 32
    buffer_words: int = 512
    burst_words: int = 32
    program_depth: int = 16
    max_dim: int
    max_hidden: int
    max_head_dim: int
    max_vocab: int
    max_context: int
    head_norms: bool = False
    recurrent: bool = False
    sleep: bool = True
    logit_filter: bool = False
    ports: int = 1
    axi3: bool = False
    speculate: bool = False
    result_depth: int = 16

    def __post_init__(self) -> None:
        for name in ("head_norms", "recurrent", "sleep", "logit_filter", "axi3", "speculate"):
            if type(getattr(self, name)) is not bool:
                raise ValueError(f"{name} must be true or false, not {getattr(self, name)!r}")
        for name, (low, high) in (_POWERS_OF_TWO | _RANGES).items():
            value = getattr(self, name)
            if type(value) is not int or not low <= value <= high:
                raise ValueError(f"{name} must be an integer from {low} to {high}, not {value!r}")
            if name in _POWERS_OF_TWO and value & (value - 1):
                raise ValueError(f"{name} must be a power of two, not {value}")
        longest = min(self.buffer_words // 2, 4096 // self.lanes, 32 * self.bus_width // self.lanes)
        if self.burst_words > longest:
            raise ValueError(
                f"burst_words must be at most {longest}, not {self.burst_words}: a burst is at "
                "most half the buffer, 4 KiB and 256 beats"
            )
        if self.recurrent and self.bus_width < RECURRENT_BUS_WIDTH:
            raise ValueError("recurrent needs a bus of at least 64 bits, to write its state")
        if self.columns == 1:
            # So that `replace(core, columns=1)` works on every core.
            object.__setattr__(self, "speculate", False)
        if self.port_width < _NARROWEST_PORT:
            raise ValueError(
                f"ports must be at most {self.bus_width // _NARROWEST_PORT}, not {self.ports}: "
                f"they share a bus of {self.bus_width} bits, and each needs {_NARROWEST_PORT}"
            )
        if self.splits_bus and self.bus_width > 8 * self.lanes:
            raise ValueError(
                f"bus_width must be at most {8 * self.lanes}, not {self.bus_width}: with several "
                "ports or AXI3, a word of `lanes` bytes has to fill the bus"
            )

    @property
    def port_width(self) -> int:
        """Data bits of each AXI master."""
        return self.bus_width // self.ports

    @property
    def splits_bus(self) -> bool:
        """Whether the IP core cuts its bursts up, for several ports or for AXI3."""
        return self.ports > 1 or self.axi3

    @property
    def masters(self) -> tuple[str, ...]:
        """What the signals of each of the IP core's AXI masters start with."""
        return ("m_axi",) if self.ports == 1 else tuple(f"m_axi{n}" for n in range(self.ports))

    @property
    def engines(self) -> int:
        """Matrix rows in one word, each with an eight-wide dot engine."""
        return self.lanes // 8

    @property
    def logit_filters(self) -> int:
        """With `speculate`, every column has one."""
        return self.logit_filter * (self.columns if self.speculate else 1)

    @property
    def vector_words(self) -> int:
        """Depth of the vector RAM, in groups of eight elements."""
        elements = 128 + 2 * self.max_dim + max(self.max_hidden, self.max_dim)
        return 1 << (-(-elements // 8) - 1).bit_length()

    @property
    def accumulator_depth(self) -> int:
        """Elements of the accumulator RAM: the residual, and one head's running output."""
        return -(-self.max_dim // 8) * 8 + -(-self.max_head_dim // 8) * 8

    @property
    def max_channels(self) -> int:
        """The most rows in a recurrent state: a Mamba's inner width, or an xLSTM's values."""
        return 2 * self.max_dim

    @property
    def max_keys(self) -> int:
        """The most elements in a Mamba's B or C, or in all of an xLSTM's keys or queries."""
        return self.max_dim + self.max_dim % 2
