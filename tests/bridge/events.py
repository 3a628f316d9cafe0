import anyio


class Inbox:
    """Collects one kind of provider event, so that a test can wait for the next."""

    def __init__(self, source, event):
        self.all = []
        self._unread = anyio.Semaphore(0)
        self._read = 0
        source.add_handler(event, self._receive)

    def _receive(self, details):
        self.all.append(details)
        self._unread.release()

    async def next(self):
        with anyio.fail_after(15):
            await self._unread.acquire()
        self._read += 1
        return self.all[self._read - 1]
