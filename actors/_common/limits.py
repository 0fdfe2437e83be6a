"""The limits that users can meet. docs/reference.md describes them."""

MIB = 1 << 20

VALUE_BYTES = 64 * MIB
FRAME_BYTES = VALUE_BYTES + 16 * MIB
NESTING = 200
NAME_CHARS = 256
TEXT_CHARS = 16_384  # A log line, an error message or a traceback; longer ones are cut.
OUTPUT_BYTES = MIB // 4  # The tail of a run's captured output that is kept.
TAG = "PERDURE_TAG"  # The variable that marks an attempt's descendants, and its fixed width.
TAG_CHARS = 43
HTTP_TOKEN = "PERDURE_HTTP_TOKEN"  # The variable that holds an operator's token.
UNREAD = 10_000
GENERATIONS = 100
PRIORITY = 1_000_000  # Above or below 0.
UNSENT_EVENTS = 10_000  # Beyond these, a log line is dropped and an emit waits.
PUBLISHED_NAMES = 256
ANNOUNCED_BYTES = 16_384  # Of an idempotent call's arguments. A stream leaves larger ones out.

MAP_WIDTH = 64  # The default of ctx.map's limit.
TOOL_THREADS = 512
UNKNOWN_RERUNS = 3  # Reruns of a call whose reconcile hook keeps finding no effect.
DEATHS = 10

IDLE_S = 2.0
IDLE_PROCESSES = 32  # Of actors with `reuse`, between two attempts.
IDLE_PROCESS_S = 60.0
IMPORT_S = 120.0
EXIT_S = 5.0  # For an attempt's threads to end, and as much again for its exit hooks.
RECONCILE_S = 60.0  # For a tool with no timeout of its own.
STUCK_REPLAY_S = 10.0
STUCK_ON_FILE_S = 60.0  # The same, for an asyncio body that has a connection or a pipe open.
STUCK_ON_THREAD_S = 600.0  # For one that awaits a thread.
TIMEOUT_GRACE_S = 0.25
DRAIN_S = 30.0
UNRESPONSIVE_S = 5.0  # For a cancelled actor to answer, before it is killed.
SETTLE_S = 600.0  # For its calls in flight to end, once it has answered.
LEASE_S = 10.0
LEAST_LEASE_S = 3.0
