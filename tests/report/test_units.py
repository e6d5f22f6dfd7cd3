import pytest

from tracediff.model.units import duration


@pytest.mark.parametrize(
    ("seconds", "written"),
    [
        (0, "0"),
        (1e-19, "0"),
        (5e-10, "0.50 ns"),
        (1.2e-6, "1.20 µs"),
        (45.67e-6, "45.7 µs"),
        (999.4e-6, "999 µs"),
        (999.7e-6, "1.00 ms"),
        (0.09996, "100 ms"),
        (-0.0123, "-12.3 ms"),
        (12345.0, "12,300 s"),
        (float("nan"), "unknown"),
    ],
)
def test_three_significant_figures(seconds, written):
    assert duration(seconds) == written


def test_signs():
    assert [duration(seconds, signed=True) for seconds in (1e-3, -1e-3, -1e-19)] == ["+1.00 ms", "-1.00 ms", "0"]
