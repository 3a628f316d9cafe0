"""Start moto's server with a lock around a Kinesis shard's writes.

Without it, two requests at once can give their records one sequence number, and one is lost.
"""

import threading

from moto.kinesis.models import Shard
from moto.server import main

lock = threading.Lock()
put_record = Shard.put_record


def put_record_alone(*arguments):
    with lock:
        return put_record(*arguments)


if __name__ == "__main__":
    Shard.put_record = put_record_alone
    main()
