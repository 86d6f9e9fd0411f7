"""Composes the binary seeds in tests/fuzz/inputs. Run `python3 -m fuzz.seeds` in tests/."""


def parts(*contents):
    """As fuzz_part() takes them apart."""
    return b"\n%%\n".join(contents)
