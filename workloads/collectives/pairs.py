"""Which ranks exchange with each other, and when."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import combinations

Pair = tuple[int, int]


def turns(node_of_rank: Sequence[Hashable], partners: int) -> list[list[Pair]]:
    """Every pair within a node, and between two nodes the ranks of equal local rank.

    Pairs of one turn run at once. They share no node, so that they do not compete for its interface or its bus.
    """
    by_node: dict[Hashable, list[int]] = defaultdict(list)
    for rank, node in enumerate(node_of_rank):
        by_node[node].append(rank)
    nodes = list(by_node.values())
    width = max(map(len, nodes))
    within = [[(ranks[a], ranks[b]) for ranks in nodes if b < len(ranks)] for a, b in combinations(range(width), 2)]
    between = [
        [(nodes[a][local], nodes[b][local]) for a, b in meetings if local < min(len(nodes[a]), len(nodes[b]))]
        for meetings in _round_robin(len(nodes), partners)
        for local in range(width)
    ]
    return [turn for turn in within + between if turn]


def _round_robin(players: int, most_rounds: int) -> list[list[Pair]]:
    seats = list(range(players + players % 2))  # the odd one out meets a player who does not exist
    rounds = []
    for _ in range(min(len(seats) - 1, most_rounds)):
        facing = zip(seats[: len(seats) // 2], reversed(seats), strict=False)
        rounds.append([(min(pair), max(pair)) for pair in facing if players not in pair])
        seats.insert(1, seats.pop())
    return rounds
