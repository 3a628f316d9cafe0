"""Every fixed duration of lifetime and delivery, in seconds, with the reason for it."""

#: Backoff starts here, so that a passing fault costs little, and doubles up to the longest.
FIRST_BACKOFF, LONGEST_BACKOFF = 0.05, 10.0
#: The longest backoff while a flush or a stop is waiting for the sink.
URGENT_BACKOFF = 0.25
#: A sink that asks for a longer pause is asked again after a day, in case it was a mistake.
LONGEST_RETRY_AFTER = 86_400.0
#: At first, a loop's end waits this long for a probe that is due. Without it, a program that runs
#: a short loop for each job would never learn that its sink is back.
LAST_PROBE = 1.0
#: A lane's last calls get this long to end, as one that is cut short loses or doubles its events.
LAST_ANSWER = 1.0
#: Under `max_concurrency="auto"`, a number of calls that did harm or no good is tried again after
#: this. The rest doubles while that keeps happening, since each try may cost some events.
FIRST_REST, LONGEST_REST = 0.5, 300.0
#: How often a working lane looks at whether its queue is growing.
BACKLOG_LOOK = 1.0

#: How long a caller, and a lane's workers, may hold the loop before other tasks get a turn.
CALLER_TURN, WORKER_TURN = 0.001, 0.002
#: One sleep of a caller who floods a lane: enough for a thread to take the GIL and use it.
NAP = 0.002
#: How long floods may sleep before a sink has shown that this helps it, and the most that it can
#: earn, which has to outlast a slow write to disk.
FIRST_CREDIT, MOST_CREDIT = 0.05, 0.5
#: Other work in the process earns credit too, so this much sleep with no delivery earns no more.
LONGEST_FRUITLESS_SLEEP = 5.0
#: Callers wait for the one who leads a pause. They go on after this, in case its loop has died.
LONGEST_PAUSE = 1.0

#: How long events gather before the spool commits, since each commit syncs the disk.
GATHER = 0.01
#: How often the spool looks at its directory, and how long it leaves a failing disk alone.
DISK_POLL = 1.0
#: A spool that no loop is sending from lets go of its files after this, for other processes.
IDLE_SPOOL = 30.0
#: How long a stop or an exit waits for the disk, however little of its timeout is left.
DISK_TIMEOUT = 5.0

#: Nothing signals that an asyncio loop has paused, so a waiter on another loop looks this often.
PAUSED_LOOP_POLL = 0.05
#: How long a call from another thread waits for the owning loop, which may be blocked on it.
OWNER_TIMEOUT = 10.0
#: How long a loop's end waits for the application's cancelled tasks, which may still track.
CLEAN_UP_TIMEOUT = 2.0
#: How long hooks' closing stages may hold up an evaluation that is cancelled or out of time.
HOOK_GRACE = 1.0
#: How long async event handlers may hold up a stop.
HANDLER_TIMEOUT = 0.25
#: In a stop, how long a plugin that is done waits for the other sinks before it closes.
CLOSING_DELAY = 0.25
#: The least time for a plugin to close, and for a cancelled task to end.
LAST_MOMENT = 0.05
#: The least and the most of a stop's timeout that is kept back for closing. Between, it is a tenth.
LEAST_RESERVE, MOST_RESERVE = 0.05, 1.0
#: How long `set_provider` waits for the old provider to shut down before leaving it to finish.
SWAP_TIMEOUT = 0.1
#: The time for a stop that has nothing worth waiting for, as after a start that failed.
HASTY_STOP = 1.0
#: How long past its timeout a sync `flush` or `persist` waits for the loop's own answer.
ANSWER_MARGIN = 0.25
#: The longest that a fork waits for our threads. Importing a large library takes seconds.
LONGEST_FORK_DELAY = 10.0
#: A plugin that is still opening after this long is waiting for its service, and delays no fork.
BUSY_OPENING = 5.0
#: Time for our threads to take their last steps, after the instance has left the background loop.
FALLING_ASLEEP = 0.02
#: The default timeout of `persist`.
PERSIST_TIMEOUT = 10.0
#: The pause before one of our own tasks is run again after a fault in it.
RESTART_DELAY = 0.25
#: A thread with nothing to do ends after this long, so that an idle process has none of ours.
IDLE_THREAD = 5.0
