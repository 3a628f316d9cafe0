"""One day of simulated shoppers for docs/rollouts.md. Needs the extra `file`.

    python examples/experiment/traffic.py flags.yaml events/ --day 1

Half of a day's 10,000 shoppers were there the day before. With the new checkout 14% buy instead
of 10%. In both, 2% meet an error, unless `--broken` makes that 10% for the new one.
"""

import argparse
import random
from pathlib import Path

from aioopenfeature import Delivery, EvaluationContext, OpenFeature
from aioopenfeature.exporters import FileExporter
from aioopenfeature.providers import FileProvider

SHOPPERS = 10_000


def serve(flags: Path, folder: Path, day: int, is_broken: bool) -> None:
    chance = random.Random(day)  # Seeded, so that every run gives the same report.
    first = day * SHOPPERS // 2
    exporters, delivery = [FileExporter(folder)], Delivery(overflow="wait")
    with OpenFeature(FileProvider(flags), exporters=exporters, delivery=delivery) as api:
        client = api.get_sync_client()
        for number in range(first, first + SHOPPERS):
            shopper = EvaluationContext(f"shopper-{number}")
            is_new = client.get_boolean_value("new-checkout", False, shopper)
            if chance.random() < (0.10 if is_new and is_broken else 0.02):
                client.track("error", shopper)
            elif chance.random() < (0.14 if is_new else 0.10):
                client.track("purchase", shopper)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Simulate a day of shoppers.")
    parser.add_argument("flags", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--day", type=int, required=True)
    parser.add_argument("--broken", action="store_true", help="the new checkout fails more often")
    arguments = parser.parse_args()
    serve(arguments.flags, arguments.folder, arguments.day, arguments.broken)
