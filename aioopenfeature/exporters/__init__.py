"""Exporters, which store tracking events and exposures. Each imports its library when built."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from aioopenfeature.exporters._bigquery import BigQueryExporter
    from aioopenfeature.exporters._file import FileExporter
    from aioopenfeature.exporters._kafka import KafkaExporter
    from aioopenfeature.exporters._kinesis import KinesisExporter
    from aioopenfeature.exporters._log import LogExporter
    from aioopenfeature.exporters._object_store import ObjectStoreExporter
    from aioopenfeature.exporters._opentelemetry import OpenTelemetryExporter
    from aioopenfeature.exporters._postgres import PostgresExporter
    from aioopenfeature.exporters._pubsub import PubSubExporter
    from aioopenfeature.exporters._sqs import SQSExporter
    from aioopenfeature.exporters._webhook import WebhookExporter
else:
    __getattr__, __dir__ = _lazy_exports(
        __name__,
        {
            "BigQueryExporter": "._bigquery",
            "FileExporter": "._file",
            "KafkaExporter": "._kafka",
            "KinesisExporter": "._kinesis",
            "LogExporter": "._log",
            "ObjectStoreExporter": "._object_store",
            "OpenTelemetryExporter": "._opentelemetry",
            "PostgresExporter": "._postgres",
            "PubSubExporter": "._pubsub",
            "SQSExporter": "._sqs",
            "WebhookExporter": "._webhook",
        },
    )

__all__ = [
    "BigQueryExporter",
    "FileExporter",
    "KafkaExporter",
    "KinesisExporter",
    "LogExporter",
    "ObjectStoreExporter",
    "OpenTelemetryExporter",
    "PostgresExporter",
    "PubSubExporter",
    "SQSExporter",
    "WebhookExporter",
]
