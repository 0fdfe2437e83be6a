"""The limits of the HTTP API. docs/http.md describes them."""

from actors._common.limits import MIB

BODY_BYTES = 8 * MIB
BODY_S = 30.0  # For a body to arrive.
IDLE_S = 30.0  # For a connection to send the head of a request.
SEND_S = 60.0  # For a client to take what is sent to it.
COMMAND_S = 30.0
PAGE = 1000
WAIT_S = 300
REQUESTS = 256  # At once, apart from the next.
OPEN_WAITS = 4096  # Streams, and waits for a result.
USER_SHARE = 4  # A token that is held to one user may have one part in so many of those two.
HEARTBEAT_S = 15.0
