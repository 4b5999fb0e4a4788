"""The Verilog of a virtual board."""

import json
from contextlib import suppress

from hw.soc.platforms import BoardPlatform
from model_tools.errors import InputError
from model_tools.stream.layout import Stream
from sim.design import attacher, cached_verilog
from sim.instruments import Attachment

TOP = "virtual_board"


def board_verilog(
    platform: BoardPlatform, stream: Stream | None, attachment: Attachment | None = None
) -> str:
    """The system that synthesis reads, under a top level that has no vendor primitive."""
    image, story = b"", None
    if platform.memory.holds_stream and stream:
        image = b"".join(stream.chunks())
        # A model with no tokenizer can still be driven by a host.
        with suppress(InputError):
            story = platform.memory.story(stream)

    def generate() -> str:
        from hw.flow.sources import system_verilog
        from hw.flow.verilog import to_verilog
        from sim.board.pins import VirtualTop

        system = system_verilog(platform, stream, story, attacher(attachment))
        top = to_verilog(VirtualTop(platform=platform), name=TOP, domains=platform.domains)
        return system + top

    # A board's own kind of memory is in one of these.
    files = [path.read_bytes() for path in platform.files if path.is_file()]
    target = json.dumps(platform.target.to_json())
    return cached_verilog(generate, "board", target, image, repr(story), str(attachment), *files)
