"""Events as objects in Amazon S3, Google Cloud Storage or Azure Blob Storage."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import anyio

from aioopenfeature._buckets.bucket import Bucket, StoreError
from aioopenfeature._concurrency.threads import ThreadPool
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS, Accept, Exporter
from aioopenfeature._model.events import Event
from aioopenfeature.errors import BatchTooLargeError
from aioopenfeature.exporters._files.formats import LARGE_RARE_BATCHES, make_format
from aioopenfeature.exporters._files.names import Names
from aioopenfeature.exporters._files.objects import Objects, Upload
from aioopenfeature.exporters._files.parts import unfinished

#: How long the start waits to hear that a bucket or a key is wrong.
_CHECK_SECONDS = 3.0


class ObjectStoreExporter(Exporter):
    """Uploads each batch as one object for each kind and day. A retry rewrites the same objects.

    Args:
        url: `s3://bucket/prefix`, `gs://bucket/prefix` or `az://container/prefix`.
        format: `"jsonl"` (or `"json"`), `"csv"` or `"parquet"`, in any letter case.
        filename: The key after the prefix, with the fields of `FileExporter`. Must have `{id}`.
        compression: `"gzip"` or `"none"`; for Parquet also `"zstd"`, and its default, `"snappy"`.
        columns: CSV columns: one list, or a list for each kind.
        delimiter: The character between CSV cells.
        header: Whether a CSV object starts with the names of its columns.
        config: obstore's settings for the store, such as `region`, `endpoint` or credentials.
        client_options: obstore's HTTP settings, such as `timeout` or `proxy_url`.
        client: An obstore store, in place of `url`, `config` and `client_options`.
    """

    default_delivery = Delivery(max_concurrency=2, **LARGE_RARE_BATCHES)
    max_concurrency = 8

    def __init__(
        self,
        url: str | None = None,
        format: str = "jsonl",
        *,
        filename: str = "{kind}/date={date}/{kind}-{timestamp}-{id}.{format}",
        compression: str | None = None,
        columns: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
        delimiter: str = ";",
        header: bool = True,
        config: Mapping[str, Any] | None = None,
        client_options: Mapping[str, Any] | None = None,
        client: object = None,
        name: str | None = None,
        kinds: Iterable[str] = KINDS,
        delivery: Delivery | None = None,
        accept: Accept = None,
    ) -> None:
        super().__init__(name=name, kinds=kinds, delivery=delivery, accept=accept)
        self._format = make_format(format, compression, columns, delimiter, header, self.kinds)
        self._names = Names(filename, self._format, self.kinds)
        if not self._names.unique:
            raise ValueError("filename must have {id}, or each batch would overwrite the last")
        for option, value in (("config", config), ("client_options", client_options)):
            if not isinstance(value, Mapping | None):
                raise TypeError(f"{option} must be a mapping, not a {type(value).__name__}")
        if client is not None:
            if (url, config, client_options) != (None, None, None):
                raise ValueError("a client has its own url, config and client_options: pass none")
            self._bucket = Bucket.of_client(client, user="ObjectStoreExporter")
        elif url is None:
            raise TypeError("ObjectStoreExporter needs a url, such as 's3://my-bucket/events'")
        else:
            self._bucket = Bucket.of_url(url, config, client_options, user="ObjectStoreExporter")
        self._objects = Objects(self._names, self._format)
        self._checked = False
        # More threads that encode would only compete with the loop for the GIL.
        self._encoder = ThreadPool("object-encoder")
        self._uploaders = ThreadPool("object-store", 16)

    def _destination(self) -> str:
        kinds = ",".join(sorted(self.kinds))
        return f"{self._bucket} {self._names.template} {self._format.name} {kinds}"

    async def open(self) -> None:
        if self._checked:
            return
        with anyio.move_on_after(min(_CHECK_SECONDS, self.effective_delivery.timeout / 2)):
            if mistake := await self._uploaders.run(self._bucket.find_mistake):
                raise ValueError(f"cannot use {self._bucket}: {mistake}")
        self._checked = True

    async def export(self, events: Sequence[Event]) -> None:
        settings = self.effective_delivery
        uploads = await self._encoder.run(self._objects.plan, events, settings.max_event_bytes)
        try:
            await self._upload(events, uploads)
        finally:
            self._objects.trim(settings)

    async def _upload(self, events: Sequence[Event], uploads: Sequence[Upload]) -> None:
        objects = self._objects
        for index, upload in enumerate(uploads):
            objects.begin(upload)
            if upload.object.data is None:
                continue  # So a backfill of more days than fit in one timeout still gets ahead.
            try:
                await self._uploaders.run(self._bucket.put, upload.object.key, upload.object.data)
            except StoreError as error:
                if re.search(r"status code: 413|EntityTooLarge", str(error)):
                    objects.forget(upload)
                    raise BatchTooLargeError(str(error)) from None
                left = [event for unsent in uploads[index:] for event in unsent.events]
                objects.confirm(uploads[:index], resent={event.id for event in left})
                raise unfinished(str(error), events, left) from None
            upload.object.data = None
        objects.confirm(uploads)
