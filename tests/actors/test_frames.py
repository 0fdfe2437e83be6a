import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors._wire.frames import BadFrame, Splitter, frame
from tests.support.fuzz import fuzz


@given(st.lists(st.binary()), st.lists(st.integers(0, 200)), st.binary(min_size=1))
def test_payloads_survive_any_chunking_and_half_a_frame_is_dropped(payloads, cuts, unfinished):
    stream = b"".join(map(frame, payloads)) + frame(unfinished)[:-1]
    splitter = Splitter()
    chunks = [stream[a:b] for a, b in itertools.pairwise([0, *sorted(cuts), None])]
    assert [payload for chunk in chunks for payload in splitter.feed(chunk)] == payloads


def test_a_frame_over_the_cap_is_refused_from_its_header():
    with pytest.raises(BadFrame, match="limit"):
        Splitter().feed(b"\xff\xff\xff\xff")


def test_mutated_frames_crash_neither_the_decoder_nor_the_journal():
    assert fuzz(3000, seed=1).keys() == {"decoded", "rejected", "applied", "refused"}
