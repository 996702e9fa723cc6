"""Opens a record for each request and settles it exactly once, however the request ends."""

import logging
from collections import defaultdict
from collections.abc import Callable
from time import monotonic
from typing import Protocol

from app.accounting.ledger import Account
from app.accounting.record import Record
from app.errors import verdict

log = logging.getLogger("tidegate")


class Observer(Protocol):
    """Called synchronously, so that no scrape can see a request half counted."""

    def started(self, record: Record) -> None: ...

    def settled(self, record: Record) -> None: ...


class Books:
    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self.accounts: defaultdict[str, Account] = defaultdict(Account)
        self.observers: list[Observer] = []
        self.clock = clock

    def open(self, request_id: str, endpoint: str) -> "Entry":
        return Entry(self, Record(request_id, endpoint, self.clock()))

    def start(self, record: Record) -> None:
        """The record's labels and workload are final."""
        if record.started:
            raise RuntimeError("a request was started twice")
        record.started = True
        self.accounts[record.model].open(record)
        for observer in self.observers:
            _tell(observer.started, record)

    def settle(self, record: Record, error: BaseException | None) -> None:
        if record.ended is not None:
            raise RuntimeError("a request was settled twice")
        if not record.started:
            self.start(record)
        record.ended = self.clock()
        record.error = None if error is None else verdict(error).detached()
        self.accounts[record.model].close(record, record.ended)
        for observer in self.observers:
            _tell(observer.settled, record)


def _tell(observe: Callable[[Record], None], record: Record) -> None:
    """One observer's bug must neither fail the request nor keep it out of the others' counts."""
    try:
        observe(record)
    except Exception:
        log.exception("a request could not be recorded", extra={"request_id": record.id})


class Entry:
    """Keeps a record open for the length of a `with` block."""

    __slots__ = ("_books", "_record")

    def __init__(self, books: Books, record: Record) -> None:
        self._books = books
        self._record = record

    def __enter__(self) -> Record:
        return self._record

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._books.settle(self._record, error)
