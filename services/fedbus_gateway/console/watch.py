"""Whether the log verifies. The auditor's own checker runs on it, while somebody is looking."""

from concurrent.futures import Future, ThreadPoolExecutor, wait

from fedbus.auditor.checker import LogChecker, log_key
from fedbus.runtime.signing import Rejection
from fedbus_gateway import queries, tables
from fedbus_gateway.web.site import Site

_PAGE = 200
_PATIENCE = 0.2


class Watch:
    def __init__(self, site: Site) -> None:
        self._database, self._checker = site.database, LogChecker(key=log_key(site.charter))
        self._thread, self._work = ThreadPoolExecutor(1), Future[None]()
        self._work.set_result(None)
        self.failure: str | None = None

    def checked(self) -> int:
        """How many entries verify. It catches up in the background, so a long log holds no page."""
        if self._work.done():
            self._work = self._thread.submit(self._catch_up)
            wait([self._work], _PATIENCE)
        return self._checker.tree.size

    def _catch_up(self) -> None:
        while not self.failure:
            offset, start = tables.entries.c.offset, self._checker.tree.size
            with self._database.read() as sql:
                entries = queries.entries(sql, offset >= start, offset < start + _PAGE)
            if not entries:
                return
            for entry in entries:
                try:
                    self._checker.check(entry)
                except Rejection as problem:
                    self.failure = f"Entry {entry.index} does not verify: {problem}."
                    return
