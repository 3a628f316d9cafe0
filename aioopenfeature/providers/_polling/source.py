"""Where the content of flags comes from."""


class Source:
    """Gives the whole content each time, even if it had no need to read that again."""

    #: What messages call it. It has no secret.
    name: str
    #: What tells its flags from those of any other source. It may have a secret.
    identity: str
    #: Whether a server is asked. A start that has flags does not wait long for one.
    is_remote = True
    #: The seconds for which the server's last answer asked to be left alone.
    retry_after = 0.0

    async def fetch(self) -> bytes:
        """Give the content.

        Raises `ConnectionError` for an outage. Another `OSError`, or a `ValueError`, says that
        somebody has to mend the set-up or the content.
        """
        raise NotImplementedError

    async def close(self) -> None:
        """Release what `fetch` opened. It may be called again afterwards."""
