from actors._common.backoff import backoff_s, doubling_s


def test_a_pause_doubles_from_the_first_up_to_the_longest():
    pauses = [doubling_s(failures, 0.25, 60) for failures in (0, 1, 2, 3, 8, 9, 10**6)]
    assert pauses == [0, 0.25, 0.5, 1, 32, 60, 60]


def test_the_first_restart_is_at_once_and_later_ones_back_off_to_a_bound():
    assert [backoff_s(failures) for failures in (0, 1, 2, 3, 5000)] == [0, 0, 0.02, 0.04, 2]
