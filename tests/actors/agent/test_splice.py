"""The body that is sent holds the conversation as it is now, whatever was sent before."""

import json

from hypothesis import given
from hypothesis import strategies as st

from actors.agent._splice import SplicingClient, set_aside

# Some are equal to Python and differ in JSON, and one looks like the stand-in.
MESSAGES = [{"n": 1}, {"n": True}, {"n": 1.0}, {"text": 'é"\n'}, set_aside({"messages": []})]


@given(st.lists(st.lists(st.sampled_from(MESSAGES), max_size=4), max_size=6))
def test_each_request_holds_its_own_messages(conversations):
    client = SplicingClient(transport=object(), trust_env=False)
    for messages in conversations:
        body = {"model": "m", "messages": messages, "max_tokens": 1}
        content = json.dumps(set_aside(body), separators=(",", ":")).encode()
        request = client.build_request("POST", "http://127.0.0.1", content=content)
        assert repr(json.loads(request.content)) == repr(body)
        assert int(request.headers["content-length"]) == len(request.content)
