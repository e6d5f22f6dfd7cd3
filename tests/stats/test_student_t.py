import pytest
from scipy.stats import t

from tracediff.stats.spread import student_t


@pytest.mark.parametrize("freedom", [1, 1.3, 2, 2.7, 5, 9, 40, 1000, float("inf")])
def test_it_agrees_with_scipy(freedom):
    for confidence in (0.6, 0.8, 0.95, 0.99):
        assert student_t(freedom, confidence) == pytest.approx(t.ppf((1 + confidence) / 2, freedom), rel=2e-3)
