"""Causal attention, with its KV cache in an AXI4 memory."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hw.attention.cursor import CacheCursor
from hw.attention.kv_cache import KvCache
from hw.attention.multi_head import MultiHeadAttention
from hw.interfaces.payloads import Payloads, is_tile_slot
from hw.lib import arithmetic, axi
from hw.lib.pipeline import assign, delay, delay_valid, fires, flow, wire
from hw.lib.streams import offer_in_turn, select
from hw.memory.axi_master import AxiMaster
from hw.memory.bursts import BurstSplitter
from hw.memory.tile_walker import TileWalker
from llamaranth.gateware.products import Products
from llamaranth.gateware.values import ELEMENT, ResultQueue, give_wide, heads_config, small_core
from model_tools.errors import InputError
from model_tools.formats import TILE
from model_tools.reference.units import score_scalar
from model_tools.stream.cache import CacheLayout

# In the vector RAM, two tiles of softmax weights come first, with slots 0 and 1.
_QUERY_ELEMENT, _QUERY_SLOT, _OUTPUT_SLOT = 2 * TILE, 2, 3
_VALUES, _KEYS, _QUERIES = range(3)


class Attention(wiring.Component):
    """softmax(q K / sqrt(head_dim)) V for each head, over the positions from 0 to `position`.

    The cache takes `cache_bytes`, as int8 with a scale for each head, and need not be cleared.

    Ports:
        base: The cache's byte address, a multiple of 4 KiB.
        position: It and `base` must hold while the first element is on offer.
        i: Three vectors for a position: the values and the keys of `kv_heads` heads, which join the
            cache, and the queries of `heads`.
        o: The heads' outputs, as one vector.
        saturated: Pulses when a value is clipped.
        failed: Rises at an error response or a silent memory, and stays.
        bus: The AXI4 master.

    Latency: a write and a read of the memory, and then the cache's words. The next position waits
    for the last output. Throughput: 1 word of the cache per cycle, read once for each head.
    Reference: `reference.attention.attend`.
    """

    base: Signal
    position: Signal
    i: stream.Interface
    o: stream.Interface
    saturated: Signal
    failed: Signal
    bus: Any

    def __init__(
        self,
        *,
        heads: int,
        kv_heads: int,
        head_dim: int,
        context: int,
        lanes: int = 8,
        bus_width: int = 64,
        address_width: int = 32,
    ) -> None:
        self._config = heads_config(
            heads=heads, kv_heads=kv_heads, head_dim=head_dim, context=context
        )
        self._core = small_core(
            lanes=lanes,
            bus_width=bus_width,
            address_width=address_width,
            buffer_words=256,
            burst_words=4,
            max_hidden=max(heads * -(-head_dim // 8) * 8, 16),
            max_head_dim=max(head_dim, 8),
            max_context=max(context, TILE),
        )
        self._cache = CacheLayout(config=self._config, lanes=lanes, context=context)
        if self.cache_bytes > min(1 << address_width, lanes << 32):
            raise InputError(
                f"the cache takes {self.cache_bytes:,} bytes, which cannot be addressed. Choose a "
                "shorter context, or a larger address_width."
            )
        super().__init__(
            {
                "base": In(address_width),
                "position": In(range(context)),
                "i": In(stream.Signature(ELEMENT)),
                "o": Out(stream.Signature(ELEMENT)),
                "saturated": Out(1),
                "failed": Out(1),
                "bus": Out(axi.axi4(address_width=address_width, data_width=bus_width)),
            }
        )

    @property
    def cache_bytes(self) -> int:
        return self._cache.size_bytes

    def elaborate(self, platform: object) -> Module:
        m = Module()
        core, config = self._core, self._config
        m.submodules.cursor = cursor = CacheCursor(core=core)
        m.submodules.cache = cache = KvCache(core=core)
        m.submodules.walker = walker = TileWalker(core=core)
        m.submodules.splitter = splitter = BurstSplitter(core=core)
        m.submodules.master = master = AxiMaster(core=core)
        m.submodules.products = products = Products(core=core)
        m.submodules.heads = heads = MultiHeadAttention(core=core)
        output_cycles = MultiHeadAttention.LATENCY + arithmetic.TO_WIDE_LATENCY
        m.submodules.results = results = ResultQueue(core=core, latency_cycles=output_cycles)
        for source, sink in (
            (cache.o, master.writes),
            (splitter.o, master.bursts),
            (master.bus, wiring.flipped(self.bus)),
            (master.words, products.words),
            (products.rows, heads.i),
            (heads.tiles, products.tiles),
            (results.o, wiring.flipped(self.o)),
        ):
            wiring.connect(m, source, sink)

        shape = Signal(Payloads(core).shape)
        m.d.comb += assign(
            shape,
            head_dim=config.head_dim,
            last_head=config.heads - 1,
            group=config.group,
            window=config.context,
            score_scalar=int(score_scalar(config).packed()),
            head_words=self._cache.head_words,
            tile_words=self._cache.tile_words,
        )
        m.d.comb += [unit.shape.eq(shape) for unit in (cursor, cache, walker, products)]
        m.d.comb += [unit.cursor.eq(cursor.o.p) for unit in (cache, walker, products)]
        m.d.comb += [unit.rewind.eq(cursor.start) for unit in (cache, walker)]
        m.d.comb += assign(
            walker.instructions.p,
            source=_QUERY_ELEMENT // 8,
            source_slot=_QUERY_SLOT,
            target_slot=_OUTPUT_SLOT,
        )
        m.d.comb += [
            products.micro_ops.p.eq(walker.o.p.micro_op),
            splitter.i.p.eq(walker.o.p.fetch),
            walker.o.ready.eq(offer_in_turn(m, walker.o.valid, products.micro_ops, splitter.i)),
            splitter.freed.eq(products.freed),
            products.pause.eq(results.full),
            master.running.eq(1),
        ]
        m.d.sync += self.failed.eq(self.failed | master.fault.any())

        queries = flow(Payloads(core).vector_write).create(path=("queries",))
        taken = self._take_vectors(m, cache, queries)
        # Softmax weights go back to the vector RAM, and the heads' outputs leave.
        is_weight = wire(m, "is_weight", is_tile_slot(heads.o.p.place.target_slot))
        select(
            m, products.write, [(heads.o.valid & is_weight, heads.o.p), (queries.valid, queries.p)]
        )
        output, leaves = heads.o.p, heads.o.valid & ~is_weight
        overflow = give_wide(m, results, valid=leaves, value=output.value, last=output.place.done)
        m.d.sync += self.saturated.eq(products.saturated | heads.saturated | overflow)

        stored = Signal()
        written = Signal()
        m.d.sync += [stored.eq(stored | master.stored), written.eq(written | products.written)]
        with m.FSM():
            with m.State("IDLE"):
                m.d.sync += [cursor.position.eq(self.position), master.cache_base.eq(self.base)]
                m.d.sync += [stored.eq(0), written.eq(0)]
                with m.If(self.i.valid):
                    m.next = "LOCATE"
            with m.State("LOCATE"):
                m.d.comb += cursor.start.eq(1)
                m.next = "VECTORS"
            with m.State("VECTORS"):
                m.d.comb += self.i.ready.eq(cursor.o.valid & ~cache.full)
                with m.If(taken):
                    m.next = "WALK"
            with m.State("WALK"):
                m.d.comb += walker.instructions.valid.eq(stored & written)
                with m.If(walker.instructions.ready):
                    m.next = "FINISH"
            with m.State("FINISH"):
                with m.If(results.i.valid & results.i.p.last):
                    m.next = "IDLE"
        return m

    def _take_vectors(self, m: Module, cache: KvCache, queries: stream.Interface) -> Signal:
        """Values and keys go to the cache, and queries to `queries`. Returns their end."""
        element = Signal(range(self._config.head_dim))
        part = Signal(range(3))
        first = Signal(init=1)
        last = self.i.p.last
        head_end = wire(m, "head_end", element == self._config.head_dim - 1)
        querying = wire(m, "querying", part == _QUERIES)
        with m.If(fires(self.i)):
            m.d.sync += [element.eq(Mux(head_end, 0, element + 1)), first.eq(last)]
            with m.If(last):
                m.d.sync += part.eq(Mux(querying, _VALUES, part + 1))

        place = Signal.like(queries.p.place)
        m.d.comb += assign(place, target=_QUERY_ELEMENT, target_slot=_QUERY_SLOT)
        m.d.comb += assign(place, first=first, new_vector=first, align=head_end, done=last)
        latency = arithmetic.NORMALISE_LATENCY
        value = arithmetic.from_wide(m, "float", self.i.p.value)
        flags = {"head_end": head_end, "last": last, "key": part == _KEYS}
        late_flags = {name: delay(m, name, flag, latency) for name, flag in flags.items()}
        m.d.comb += [
            cache.i.valid.eq(delay_valid(m, "caching", fires(self.i) & ~querying, latency)),
            *assign(cache.i.p, value=value, **late_flags),
            queries.valid.eq(delay_valid(m, "writing", fires(self.i) & querying, latency)),
            *assign(queries.p, value=value, place=delay(m, "place", place, latency)),
        ]
        return wire(m, "taken", fires(self.i) & querying & last)
