"""Everything above the driver works over a transport that has only the three required methods."""

import io
import re
import sys
import tracemalloc
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest

from boards import TARGETS
from hw.interfaces.register_map import CORE_ID, QUEUE_DEPTH, REGISTERS
from llamaranth import Chat, DeviceError, InputError, Transport, load_model, open_device
from llamaranth.backends.bus import connect_bus
from llamaranth.backends.simulated import SimulatorTransport
from llamaranth.driver import Driver, verified_checksum, write_of
from llamaranth.selftest import selftest
from model_tools.models.advice import least_memory
from model_tools.models.loading import lay_out
from model_tools.stream.encoding import signature
from model_tools.stream.trailer import with_trailer
from sim.simulator import Simulator
from tests.llamaranth.chat_model import chat_model
from tests.models import small_model, tokens

TARGET = TARGETS["axi64"]
SAMPLING = {"max_tokens": 4, "temperature": 1.0, "seed": 3}
EXAMPLE = Path(__file__).parents[2] / "examples/own_bus.py"


class Minimal(Transport):
    """A core whose clock runs on between the host's calls, as a real one's does.

    Its memory is the last of the bus, and starts at an odd page.
    """

    memory_bytes = 1023 << 12
    memory_base = (1 << 32) - memory_bytes

    def __init__(self, simulator):
        self.simulator = simulator

    def access(self, operations):
        self.simulator.wait(2000)
        return self.simulator.access(operations)

    def write_memory(self, address, data):
        self.simulator.write_memory(self.memory_base + address, data)

    def read_memory(self, address, size):
        return self.simulator.read_memory(self.memory_base + address, size)


class Idle(Transport):
    """A core that only says what it is, with `size` bytes of memory."""

    def __init__(self, words=None, size=0, **attributes):
        self.words = {0: CORE_ID, 4: signature(TARGET.core)} | (words or {})
        self.closed, self.memory = False, bytearray(size)
        vars(self).update(attributes)

    def access(self, operations):
        return [self.words.get(offset, 0) for offset, value in operations if value is None]

    def write_memory(self, address, data):
        self.memory[address : address + len(data)] = data

    def read_memory(self, address, size):
        return bytes(self.memory[address : address + size])

    def close(self):
        self.closed = True


@pytest.fixture
def connection():
    simulator = Simulator(TARGET.core, base=Minimal.memory_base, memory_bytes=Minimal.memory_bytes)
    yield connect_bus(Minimal(simulator), TARGET, name="a test's bus")
    simulator.close()


@pytest.fixture
def transport():
    with SimulatorTransport(Simulator(TARGET.core, memory_bytes=4096)) as transport:
        yield transport


def device_on(connection, model):
    return open_device(model, connection.transport)


@pytest.mark.parametrize("more", [{}, {"top_k": 5}, {"prefill": "reference"}])
def test_a_device_generates_and_saves_what_the_reference_does(connection, more, tmp_path):
    model, prompt = small_model(), tokens(20)
    ours, reference = device_on(connection, model), open_device(model, "reference")
    found = ours.generate(prompt, **SAMPLING | more).finish()
    wanted = reference.generate(prompt, **SAMPLING | more | {"prefill": None}).finish()
    assert found.tokens == wanted.tokens
    ours.save_state(tmp_path / "ours")
    reference.save_state(tmp_path / "reference")
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "reference").read_bytes()


def test_a_chat_replies_as_on_the_reference(connection, tmp_path):
    model = load_model(chat_model(tmp_path))
    devices = device_on(connection, model), open_device(model, "reference")
    ours, wanted = (Chat(each).send("Hi", max_tokens=2).finish().tokens for each in devices)
    assert ours == wanted


def test_the_selftest_passes_and_a_second_upload_is_skipped(connection):
    assert [part for part, _ in selftest(lambda: connection)] == ["link", "memory", "core"]
    stream = lay_out(small_model(), TARGET)
    assert [connection.load(stream), connection.load(stream)] == [stream.size_bytes, 0]


def test_an_idle_core_starts_in_two_round_trips_with_its_token_queue_refilled(transport):
    driver, access, batches = Driver(transport), transport.access, []
    driver.locate(stream=0, cache=4096)
    access([write_of("token_in", token=9)] * QUEUE_DEPTH)
    transport.access = lambda operations: batches.append(operations) or access(operations)
    with pytest.raises(DeviceError, match="no weight stream"):
        list(driver.run([1] * (QUEUE_DEPTH + 1), budget=1))
    assert batches[1][-1] == write_of("control", start=1)
    assert batches[1].count(write_of("token_in", token=1)) == QUEUE_DEPTH


def test_a_stream_in_memory_is_checked_against_its_own_checksum(connection, monkeypatch):
    stream, transport = lay_out(small_model(), TARGET), connection.transport
    data, write = b"".join(stream.chunks()), transport.write_memory
    with monkeypatch.context() as patch:
        patch.setattr(transport, "write_memory", lambda at, piece: write(at, piece[:-1024]))
        with pytest.raises(DeviceError, match="does not hold what was written"):
            connection.load(stream)
    assert verified_checksum(transport, 0, len(data)) is None

    connection.load(stream)
    assert verified_checksum(transport, 0, len(data)) == int.from_bytes(data[-4:], "little")
    write(5000, bytes([data[5000] ^ 1]))
    assert verified_checksum(transport, 0, len(data)) is None
    assert connection.load(stream) > 0 and transport.read_memory(0, len(data)) == data


@pytest.mark.parametrize(
    ("stream", "cache", "cause"),
    [
        (0xFFFF_F000, 0, "stream at 0xfffff000 ends at 0x100000fff, beyond the core's address"),
        (0, 0xFFFF_E000, "cache at 0xffffe000 ends at 0x100000000, beyond"),
        (0, 1 << 32, "beyond"),
        (1 << 64, 0, "beyond"),
        (0x40, 0x8000, "stream is at 0x40, and the core needs a multiple of 4,096"),
        (0x8000, -0x4000, "cache is at -0x4000"),
        (0x1000, 0x2000, "overlap"),
        (0x2000, 0, "overlap"),
    ],
)
def test_the_driver_refuses_a_placement_that_cannot_work(transport, stream, cache, cause):
    driver, sizes = Driver(transport), {"stream_bytes": 0x2000, "cache_bytes": 0x2001}
    with pytest.raises(InputError, match=cause):
        driver.locate(stream=stream, cache=cache, **sizes)
    for stream, cache in ((0xFFFF_E000, 0xFFFF_B000), (0x1000, 0x3000)):
        driver.locate(stream=stream, cache=cache, **sizes)
        assert driver.read("stream_low")["value"] == stream
        assert driver.read("cache_low")["value"] == cache


def test_a_fault_of_a_later_release_is_an_error_of_ours(connection, monkeypatch):
    device, access = device_on(connection, small_model()), connection.transport.access
    status = REGISTERS["status"]

    def with_fault(operations):
        words = access(operations)
        if operations[0] == (status.offset, None):
            words[0] |= status.fields.pack(fault=15)
        return words

    monkeypatch.setattr(connection.transport, "access", with_fault)
    with pytest.raises(DeviceError, match=r"fault 15.*does not know"):
        device.generate([1], max_tokens=1).finish()


def test_the_commands_take_a_file_that_connects_a_transport(cli, tmp_path, monkeypatch):
    assert cli("selftest", "--backend", EXAMPLE, "--json")["passed"] == ["link", "memory", "core"]
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hi\n"))
    assert "cycles" in cli("chat", chat_model(tmp_path), "--backend", EXAMPLE, "--max-tokens", 1)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (None, "no such file"),
        ("", r"gives no transport. Define connect\(\)"),
        ("def connect(): return 1", "gives no transport"),
        ("def connect(): open('')", "raised FileNotFoundError"),
        (
            "from llamaranth import *\ndef connect(): raise DeviceError('Plug it in.')",
            "test: Plug it",
        ),
    ],
)
def test_a_file_that_gives_no_transport_is_refused(cli, tmp_path, text, remedy):
    if text is not None:
        (tmp_path / "bus.py").write_text(text)
    assert re.search(remedy, cli("selftest", "--backend", tmp_path / "bus.py", status=2))


@pytest.mark.parametrize(
    ("transport", "where", "remedy"),
    [
        (Idle({0: 0xFFFF_FFFF}), {}, "no core answers on Idle.*0xffffffff.*bitstream"),
        (Idle({4: 1}), {}, r"cannot be told from its signature.*report\.json"),
        (Idle(), {"board": "axi512"}, "is not this axi512.*built-in axi64"),
        (Idle(), {"board": "ulx3s-85f-onchip"}, "on chip"),
        (Idle(), {"board": "nothing"}, "no such board"),
        (Idle(), {"port": "COM3"}, "--port is for"),
        (Idle(access=lambda _: []), {}, "gave 0 words for 2 reads"),
        (Idle(memory_base=0x1040), {}, "starts at 0x1040.*multiple of 4,096"),
        (Idle(memory_base=-4096), {}, "multiple of 4,096"),
        (Idle(memory_base=1 << 32), {}, "32 address bits.*--address-width"),
        (Idle(memory_base=0xFFFF_F000), {}, "needs at least.*has 4,096"),
        (Idle(memory_bytes=0), {}, "positive integer"),
        (Idle(memory_bytes=1e6), {}, "positive integer"),
        (Idle(memory_bytes=8192), {}, r"needs at least.*has 8,192\. Set more memory aside"),
    ],
)
def test_a_transport_that_cannot_work_is_refused_and_closed(transport, where, remedy):
    with pytest.raises((InputError, DeviceError), match=remedy):
        open_device(small_model(), transport, **where)
    assert transport.closed and not transport.memory


@pytest.mark.parametrize(
    ("classifier", "flags"),
    [("int8", "--weights int4"), ("int4", "--weights int4 --classifier int4")],
)
def test_a_small_memory_gets_the_export_that_fits_it(classifier, flags):
    model = small_model(vocab=2000)
    smaller = model.quantise("int4", classifier=classifier).quantised
    transport = Idle(memory_bytes=least_memory(smaller, TARGETS["axi64"]))
    with pytest.raises(InputError, match=f"it fits as it is.*export CHECKPOINT {flags} -o"):
        open_device(model, transport)


def test_a_class_is_no_transport():
    with pytest.raises(InputError, match="give a Transport"):
        open_device(small_model(), Idle)


def test_a_stream_is_uploaded_without_ever_being_whole_in_memory():
    chunk_bytes, count = (1 << 20) + 64, 32
    size = count * chunk_bytes + 64

    def chunks():
        weights = (bytes([n + 1]) * chunk_bytes for n in range(count))
        return with_trailer(weights, size=size, cache_size=0)

    transport = Idle(size=size)
    connection = connect_bus(transport, TARGET, name="a test's bus")
    tracemalloc.start()
    try:
        assert connection.load(SimpleNamespace(chunks=chunks, size_bytes=size)) == size
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert transport.memory == b"".join(chunks())
    assert peak < 5 * chunk_bytes


def test_the_default_checksum_spans_its_reads():
    data = bytes(range(251)) * 10_000
    transport = Idle(read_memory=lambda address, size: data[address : address + size])
    assert transport.checksum(3, len(data) - 5) == zlib.crc32(data[3:-2])
