"""Running several pieces of the coordinator's work in step, so that their requests travel together."""

import threading
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue

from fedelm.errors import RunError


class Lane:
    """The engine of one piece of work, which runs on a thread of its own and waits there for its replies.

    Between two exchanges only one lane works at a time, so they may share counts and an observer.
    """

    def __init__(self, sites: Sequence[str], work: Callable[["Lane"], object]) -> None:
        self.sites = sites
        self._replies = SimpleQueue[tuple[int, bytes] | BaseException | None]()
        self._requests = SimpleQueue[bytes | BaseException]()
        threading.Thread(target=self._run, args=[work], daemon=True).start()

    def arrivals(self, request: bytes) -> Iterator[tuple[int, bytes]]:
        self._requests.put(request)
        return self._until_resumed()

    def hand(self, place: int, reply: bytes) -> None:
        self._replies.put((place, reply))

    def resume(self) -> bytes:
        """Let it work on with the replies handed over. Returns its next request, or none if it is done."""
        self._replies.put(None)
        if isinstance(request := self._requests.get(), BaseException):
            raise request
        return request

    def abandon(self) -> None:
        self._replies.put(RunError("The work beside this one has failed."))

    def _until_resumed(self) -> Iterator[tuple[int, bytes]]:
        for reply in iter(self._replies.get, None):
            if isinstance(reply, BaseException):
                raise reply
            yield reply

    def _run(self, work: Callable[["Lane"], object]) -> None:
        try:
            list(self._until_resumed())
            work(self)
            self._requests.put(b"")
        except BaseException as error:
            self._requests.put(error)
