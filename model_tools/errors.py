"""The one family of exceptions that a user's input or machine can cause."""


class LlamaranthError(Exception):
    """Something that the user can put right. The message names the cause and the remedy."""

    exit_status = 2


class InputError(LlamaranthError, ValueError):
    """A file, flag or prompt is missing, damaged or impossible."""


class UnsupportedError(InputError):
    """The input is sound, but it needs maths or a format that is not implemented."""


class CapacityError(InputError):
    """The model or prompt is too large for the core, the memory or the context."""


class ToolError(LlamaranthError):
    """A simulator, compiler or synthesis tool is missing or has failed."""


class DeviceError(LlamaranthError):
    """The core, simulated or real, stopped with an error or did not answer."""
