"""Recovery on many stops. These bounds catch a broken rule; the benchmark has the figures."""

from collections import Counter

import pytest

from support import hindcast_json, kernel_stops


@pytest.mark.full
@pytest.mark.parametrize("kernel", ["6.1", "6.12-signed"])
def test_recovery_on_a_busy_guest(kernel, tmp_path):
    image, tally = tmp_path / "stop.raw", Counter()
    for stop in kernel_stops.stops(kernel, kernel_stops.BASIC, 50, image):
        tally.update(kernel_stops.grade(stop, hindcast_json("tasks", image)))
    image.unlink()
    assert tally["in kernel"] > 100
    assert tally["holds every live record"] > 0.93 * tally["in kernel"]
    assert tally["firm part right"] > 0.93 * tally["in kernel"]
    assert tally["exact"] > 0.6 * tally["in kernel"]
