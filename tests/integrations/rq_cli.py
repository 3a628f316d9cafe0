"""The `rq` command, with workers that do not listen for commands from other programs.

With redis-py 8.2, a worker of RQ 3.1 often waits a minute for that listener's thread as it exits.
"""

from rq.cli import main
from rq.worker import BaseWorker

if __name__ == "__main__":
    BaseWorker.subscribe = lambda self: None
    main()
