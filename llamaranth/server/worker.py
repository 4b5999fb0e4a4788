"""The one thread that owns the device, and the requests that wait for it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from llamaranth import Device, LlamaranthError
from llamaranth.server.choices import ChoiceDelta, ChoiceRunner
from llamaranth.server.errors import ApiError, api_error, busy_error
from llamaranth.server.figures import describe_device
from llamaranth.server.log import log
from llamaranth.server.parsing import Order


class Job:
    """An order in the queue or on the device.

    `events` gets each delta, and then None or an error. It is unbounded, so that a client that
    reads slowly does not hold the device.
    """

    def __init__(self, order: Order) -> None:
        self.events: asyncio.Queue[ChoiceDelta | ApiError | None] = asyncio.Queue()
        self.future: Future[ChoiceDelta | None] | None = None
        self._order, self._loop = order, asyncio.get_running_loop()
        self._runner: ChoiceRunner | None = None
        self._cancelled = False

    def cancel(self) -> None:
        """Leave the queue, or free the device."""
        self._cancelled = True
        if self.future:
            self.future.cancel()
        if self._runner:
            self._runner.cancel()

    def run(self, device: Device) -> ChoiceDelta | None:
        """Posts each delta but the very last, which it returns."""
        self._runner = ChoiceRunner(self._order, device)
        if self._cancelled:
            self._runner.cancel()
        last = None
        for delta in self._runner.deltas():
            if delta.finish_reason and delta.index == self._order.choices - 1:
                last = delta
            else:
                self.post(self.events.put_nowait, delta)
        return last

    def post(self, call: Callable[..., None], *arguments: object) -> None:
        """Call this in the event loop, from any thread."""
        with suppress(RuntimeError):  # The server has stopped, and its loop with it.
            self._loop.call_soon_threadsafe(call, *arguments)


class Worker:
    """Runs jobs in order of arrival, with up to `queue` of them waiting.

    After a failure the device is opened afresh, since a board may have lost its weights.
    `submit` and `stop` belong to the event loop.
    """

    def __init__(self, open_device: Callable[[], Device], *, queue: int) -> None:
        self._open_device, self._queue = open_device, queue
        self._device: Device | None = open_device()
        self.context, self.description = self._device.context, describe_device(self._device)
        self.jobs: set[Job] = set()
        self._stopped = False
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="device")

    def submit(self, order: Order) -> Job:
        if self._stopped:
            raise _stopping()
        if len(self.jobs) > self._queue:
            raise busy_error(f"the device is busy, and its queue of {self._queue} is full")
        job = Job(order)
        self.jobs.add(job)
        job.future = self._thread.submit(self._run, job)
        job.future.add_done_callback(lambda future: job.post(self._retire, job, future))
        return job

    def stop(self) -> None:
        """End every job with an error, and take no more."""
        self._stopped = True
        for job in list(self.jobs):
            job.events.put_nowait(_stopping())
            job.cancel()

    def close(self) -> None:
        for job in list(self.jobs):
            job.cancel()
        self._thread.shutdown()
        self._drop_device()

    def _run(self, job: Job) -> ChoiceDelta | None:
        try:
            self._device = self._device or self._open_device()
            return job.run(self._device)
        except Exception as error:
            self._drop_device()
            if not isinstance(error, LlamaranthError):
                raise
            log.error("error: %s", error)
            raise ApiError(500, f"the device failed: {error}", code="device_error") from None

    def _retire(self, job: Job, future: Future[ChoiceDelta | None]) -> None:
        """The place is free before the client hears, so its next request finds room."""
        self.jobs.remove(job)
        if future.cancelled():
            return
        error = future.exception()
        job.events.put_nowait(api_error(error) if error else future.result())
        job.events.put_nowait(None)

    def _drop_device(self) -> None:
        device, self._device = self._device, None
        if device:
            device.close()


def _stopping() -> ApiError:
    return ApiError(503, "the server is shutting down. Try again once it is back.")
