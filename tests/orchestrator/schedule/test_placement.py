import heapq
import random

import pytest

from orchestrator.schedule.placement import Demand, Share, place

WHOLE = Share(4, 2)


def whole_nodes(count, names="abcd"):
    return Demand(count, dict.fromkeys(names, WHOLE))


def started(waiting, free):
    return {key: "".join(shares) for key, shares in place(waiting.items(), dict.fromkeys(free, WHOLE), {})}


def test_trials_run_side_by_side():
    assert started({1: whole_nodes(1), 2: whole_nodes(2), 3: whole_nodes(2)}, "abcd") == {1: "a", 2: "bc"}


def test_small_trials_do_not_pass_a_large_one_that_waits():
    assert started({1: whole_nodes(4), 2: whole_nodes(1)}, "abc") == {}


def test_they_do_pass_it_together_with_a_trial_that_was_ahead():
    assert started({1: whole_nodes(1), 2: whole_nodes(4), 3: whole_nodes(1)}, "abcd") == {1: "a", 3: "b"}


def test_a_waiting_trial_does_not_hold_up_another_target():
    assert started({1: whole_nodes(2, "ab"), 2: whole_nodes(1, "cd")}, "ac") == {2: "c"}


def test_nodes_that_other_work_holds_come_last():
    assert list(place([(1, whole_nodes(1, "ab"))], dict.fromkeys("ab", WHOLE), {"a": 1})) == [(1, {"b": WHOLE})]


@pytest.mark.parametrize("seed", range(20))
def test_no_node_is_overbooked_and_the_first_in_line_is_never_passed(seed):
    rng = random.Random(seed)
    shares = [WHOLE, Share(2, 1), Share(1, 0)]
    waiting = {key: Demand(rng.randint(1, 4), dict.fromkeys("abcd", rng.choice(shares))) for key in range(40)}
    free, running, now = dict.fromkeys("abcd", WHOLE), [], 0.0
    while waiting:
        first = next(iter(waiting))
        placed = dict(place(waiting.items(), free, {}))
        assert not placed or first in placed
        for key, taken in placed.items():
            assert len(taken) == waiting.pop(key).nodes
            free |= {name: free[name] - share for name, share in taken.items()}
            heapq.heappush(running, (now + rng.random(), key, taken))
        assert all(share.holds(Share(0, 0)) for share in free.values())
        now, _, taken = heapq.heappop(running)
        free |= {name: free[name] + share for name, share in taken.items()}
