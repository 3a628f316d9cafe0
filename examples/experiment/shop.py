"""An experiment from start to finish, with no server. Needs the extras `file` and `report`.

    python examples/experiment/shop.py events/
    aioopenfeature report events/ --flag new-checkout --control off \\
        --metric purchase --metric purchase:sum --html report.html

flags.json splits 20,000 simulated shoppers evenly. With the new checkout 12% of them buy instead
of 10%, and their baskets are no different. The report has to find that out from the events alone.
"""

import argparse
import random
from pathlib import Path

import anyio

from aioopenfeature import AsyncClient, EvaluationContext, OpenFeature, TrackingEventDetails
from aioopenfeature.exporters import FileExporter
from aioopenfeature.providers import FileProvider

SHOPPERS = 20_000


async def visit(client: AsyncClient, name: str) -> None:
    shopper = EvaluationContext(name)
    whim = random.Random(name)  # Seeded, so that every run gives the same report.
    new_checkout = await client.get_boolean_value("new-checkout", False, shopper)
    if whim.random() < (0.12 if new_checkout else 0.10):
        basket = round(whim.lognormvariate(3.7, 0.6), 2)
        await client.track("purchase", shopper, TrackingEventDetails(basket))


async def main(folder: Path) -> None:
    provider = FileProvider(Path(__file__).with_name("flags.json"))
    async with OpenFeature(provider, exporters=[FileExporter(folder)]) as api:
        client = api.get_client()
        for number in range(SHOPPERS):
            await visit(client, f"shopper-{number}")
    delivered = sum(sink.delivered for sink in api.stats().values())
    print(f"{SHOPPERS:,} shoppers, {delivered:,} events in {folder}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Simulate shoppers and export their events.")
    parser.add_argument("folder", type=Path, nargs="?", default=Path("events"))
    folder = parser.parse_args().folder
    if folder.is_dir() and any(folder.iterdir()):
        parser.error(f"{folder} is not empty, and a second run would double every purchase")
    anyio.run(main, folder)
