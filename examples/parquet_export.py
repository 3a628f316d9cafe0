"""Export an experiment to Parquet, then ask DuckDB for the revenue of each variant.

Needs the `parquet` extra, and `pip install duckdb`.
"""

import tempfile

import anyio
import duckdb

from aioopenfeature import EvaluationContext, OpenFeature, TrackingEventDetails
from aioopenfeature.exporters import FileExporter
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider

REVENUE_BY_VARIANT = """
    with exposed as (
        select userKey, variation, min(creationDateMs) as since
        from read_parquet($folder || '/feature-*.parquet')
        where key = 'new-checkout' and variation != 'SdkDefault'
        group by all
    )
    select variation, count(distinct exposed.userKey), count(value), coalesce(sum(value), 0)
    from exposed
    left join read_parquet($folder || '/tracking-*.parquet') as tracked
        on tracked.userKey = exposed.userKey and key = 'purchase' and creationDateMs >= since
    group by variation
    order by variation
"""


def by_user_number(flag: InMemoryFlag[bool], user: EvaluationContext) -> str:
    return "on" if user.attributes["number"] % 2 else "off"


async def run_the_shop(folder: str) -> None:
    flag = InMemoryFlag("off", {"on": True, "off": False}, context_evaluator=by_user_number)
    provider = InMemoryProvider({"new-checkout": flag})
    async with OpenFeature(provider, exporters=[FileExporter(folder, "parquet")]) as api:
        client = api.get_client()
        for number in range(1_000):
            user = EvaluationContext(f"user-{number}", {"number": number})
            new_checkout = await client.get_boolean_value("new-checkout", False, user)
            # Made-up shoppers: one in five buys with the new checkout, one in ten without.
            if number // 2 % (5 if new_checkout else 10) == 0:
                await client.track("purchase", user, TrackingEventDetails(25.0))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(run_the_shop, folder)
        rows = duckdb.execute(REVENUE_BY_VARIANT, {"folder": folder}).fetchall()
    print("variant  users  purchases  revenue")
    for variant, users, purchases, revenue in rows:
        print(f"{variant:7}  {users:5}  {purchases:9}  {revenue:7.2f}")


if __name__ == "__main__":
    main()
