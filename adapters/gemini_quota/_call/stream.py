"""The drivers for streams. A request is retried like any other until its first content."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator
from contextlib import suppress
from typing import Generic

from gemini_quota._call.call import Call
from gemini_quota._call.drive import Sent, adrive, drive, opened
from gemini_quota._call.exchange import Attempt, Exchange, Reading, T
from gemini_quota._call.policy import Policy


class Streaming(Exchange[T], ABC):
    @abstractmethod
    def open(self, attempt: Attempt) -> Generator[T, None, None]:
        """Send exactly one request, and yield its chunks."""

    @abstractmethod
    def aopen(self, attempt: Attempt) -> AsyncGenerator[T, None]: ...

    def closing_chunk(self, last: T | None) -> T | None:
        """A chunk to carry the report, where the framework has dropped Gemini's final one."""
        return None


class _Progress(Generic[T]):
    """What one attempt's stream has delivered so far."""

    def __init__(self, exchange: Streaming[T]) -> None:
        self._exchange = exchange
        self._texts: list[str] = []
        self._unsent: list[tuple[T, bool]] = []
        """Chunks for the reader, each with whether it carries the report."""
        self.reading = Reading()
        self.ended = False

    @property
    def text(self) -> str:
        return "".join(self._texts)

    @property
    def begun(self) -> bool:
        return self.ended or self.reading.has_content or self.reading.has_thoughts

    def take(self, chunk: T | None) -> None:
        """`None` is the end of the stream."""
        if chunk is None:
            self.ended = True
            return
        new = self._exchange.read(chunk)
        self._texts.append(new.text)
        self.reading = self.reading.followed_by(new)
        self._unsent.append((chunk, new.finished or new.resumes))

    def flush(self, call: Call[T]) -> list[T]:
        chunks, self._unsent = self._unsent, []
        return [call.annotate(chunk, self.reading) if last else chunk for chunk, last in chunks]


def stream(policy: Policy, exchange: Streaming[T]) -> Generator[T, None, None]:
    def begin(attempt: Attempt) -> Sent:
        chunks, progress = exchange.open(attempt), _Progress(exchange)
        while not progress.begun:
            progress.take(next(chunks, None))
        return (chunks, progress), progress.reading

    with opened(Call(policy, exchange, streaming=True), in_task=False) as call:
        (chunks, progress), _ = drive(call, call.begin(), begin)
        failure = None
        try:
            yield from progress.flush(call)
            while not progress.ended:
                progress.take(drive(call, call.next_chunk(), lambda _: next(chunks, None)))
                yield from progress.flush(call)
        except GeneratorExit:
            raise  # The reader has all that it wants.
        except BaseException as error:
            failure = error
        finally:
            with suppress(ValueError):  # A thread that we have given up is still reading it.
                chunks.close()
            drive(call, call.end_stream(progress.reading, progress.text, failure), begin)


async def astream(policy: Policy, exchange: Streaming[T]) -> AsyncGenerator[T, None]:
    async def begin(attempt: Attempt) -> Sent:
        chunks, progress = exchange.aopen(attempt), _Progress(exchange)
        while not progress.begun:
            progress.take(await anext(chunks, None))
        return (chunks, progress), progress.reading

    with opened(Call(policy, exchange, streaming=True), in_task=True) as call:
        (chunks, progress), _ = await adrive(call, call.begin(), begin)
        failure = None
        try:
            while True:
                for ready in progress.flush(call):
                    yield ready
                if progress.ended:
                    break
                progress.take(await adrive(call, call.next_chunk(), lambda _: anext(chunks, None)))
        except GeneratorExit:
            raise  # The reader has all that it wants.
        except BaseException as error:
            failure = error
        finally:
            with suppress(RuntimeError):  # A task that we have cancelled is still reading it.
                await chunks.aclose()
            await adrive(call, call.end_stream(progress.reading, progress.text, failure), begin)
