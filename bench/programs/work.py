"""Calls, dictionaries, strings and sorting. The argument is the number of rounds."""

import sys


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def one_round(number: int) -> int:
    counts: dict[str, int] = {}
    for i in range(20000):
        key = f"k{(i * 7919 + number) % 5003}"
        counts[key] = counts.get(key, 0) + 1
    keys = sorted(counts, key=lambda key: key[::-1])
    return fibonacci(24) + len("".join(keys).replace("1", "one"))


print(sum(one_round(number) for number in range(int(sys.argv[1]))))
