"""Work that other threads ask of the spool's thread."""


class Request:
    """One kind of work. Requests that come before the work begins are all met by doing it once.

    The thread reads `asked` before it begins, and passes that to `finish`. So a request that comes
    during the work stays outstanding.
    """

    def __init__(self) -> None:
        self.asked = 0
        self._done = 0

    def ask(self) -> int:
        """Ask for the work, and give a ticket for `is_done`."""
        ticket = self.asked + 1
        self.asked = ticket
        return ticket

    def finish(self, ticket: int) -> None:
        self._done = ticket

    def is_done(self, ticket: int) -> bool:
        return self._done >= ticket

    @property
    def is_outstanding(self) -> bool:
        return self._done < self.asked
