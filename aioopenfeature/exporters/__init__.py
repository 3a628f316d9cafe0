"""Exporters, which store tracking events and exposures. Each imports its library when built."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import defer_imports as _defer_imports

if TYPE_CHECKING or not _defer_imports(__name__):
    from aioopenfeature.exporters._bigquery import BigQueryExporter as BigQueryExporter
    from aioopenfeature.exporters._file import FileExporter as FileExporter
    from aioopenfeature.exporters._kafka import KafkaExporter as KafkaExporter
    from aioopenfeature.exporters._kinesis import KinesisExporter as KinesisExporter
    from aioopenfeature.exporters._log import LogExporter as LogExporter
    from aioopenfeature.exporters._object_store import ObjectStoreExporter as ObjectStoreExporter
    from aioopenfeature.exporters._opentelemetry import (
        OpenTelemetryExporter as OpenTelemetryExporter,
    )
    from aioopenfeature.exporters._postgres import PostgresExporter as PostgresExporter
    from aioopenfeature.exporters._pubsub import PubSubExporter as PubSubExporter
    from aioopenfeature.exporters._sqs import SQSExporter as SQSExporter
    from aioopenfeature.exporters._webhook import WebhookExporter as WebhookExporter
