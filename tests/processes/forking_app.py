"""Reads one flag, and forks at random moments of the start that this sets off.

Its argument is JSON: the plugins' names and options, a spool and a seed. Each child must get the
flag and deliver one event, whose name is `child-` and its number.
"""

import json
import os
import random
import sys
import time

from aioopenfeature import Delivery, OpenFeature, load_exporter, load_provider

CHILDREN = 4


def build(load, settings):
    name, options = settings
    return load(name, **options)


def work(client, number):
    user = {"targetingKey": f"user-{number}"}
    is_on = client.get_boolean_value("flag", False, user)
    client.track(f"child-{number}", user)
    return is_on and client.flush(60)


def main():
    settings = json.loads(sys.argv[1])
    pauses = random.Random(settings["seed"])
    api = OpenFeature(
        build(load_provider, settings["provider"]),
        exporters=[build(load_exporter, settings["exporter"])],
        delivery=Delivery(spool=settings["spool"]),
        startup_timeout=60,
    )
    client = api.get_sync_client()
    client.track("parent", {"targetingKey": "parent"})  # This starts it, and waits for nothing.
    children = []
    for number in range(CHILDREN):
        time.sleep(pauses.expovariate(1 / 0.03))  # The rest of the application's import.
        if (pid := os.fork()) == 0:
            sys.exit(not work(client, number))
        children.append(pid)
    statuses = [os.waitpid(pid, 0)[1] for pid in children]
    sys.exit(any(statuses) or not client.flush(60))


if __name__ == "__main__":
    main()
