"""When a slower backward pass is put down to the function that changed in the forward pass."""

import dataclasses

import pytest

from releases import SCRIPT, release
from scripted import BACKWARD, CALL, MAIN, OPERATORS, PLAIN, compared, facts

LOSS = """
    class Loss:
        def forward(self, image):
            return {}(image)
"""
SEPARATE = ["edit", "backward_operators"]


def findings(forward_us, backward_us, other_operators=True, **candidate):
    def run(version, blur, forward_us, backward_us, shapes, **more):
        costs = {(CALL, f"Loss.forward#{blur}("): forward_us}
        operator = dataclasses.replace(OPERATORS[0], shapes=shapes, self_ns=3000 * (forward_us + backward_us))
        plain = {**PLAIN, (MAIN, *BACKWARD): backward_us}
        made = release(version, LOSS.format(blur), costs, plain=plain, **more)
        return dataclasses.replace(made, operators=(operator,))

    baseline = run("1.0", "blur_rows", 100, 500, "[[21,1]]")
    shapes = "[[21,21]]" if other_operators else "[[21,1]]"
    return compared(baseline, run("1.1", "blur", 100 + forward_us, 500 + backward_us, shapes, **candidate)).findings


def test_the_changed_function_comes_first_and_holds_both_passes():
    (finding,) = findings(1000, 1500)
    assert (finding.cause.kind, finding.seconds) == (SEPARATE[0], pytest.approx(2500e-6))
    assert sum(path.candidate - path.baseline for path in finding.paths) == pytest.approx(2500e-6)
    assert facts(finding)["backward"] == pytest.approx((500e-6, 2000e-6))


@pytest.mark.parametrize(
    ("forward_us", "candidate"), [(300, {}), (1000, {"script": SCRIPT + "unfreeze()\n"})], ids=["small", "edited job"]
)
def test_a_backward_pass_that_may_have_another_cause_keeps_its_own_finding(forward_us, candidate):
    found = findings(forward_us, 1500, **candidate)
    assert [(one.cause.kind, one.seconds) for one in found] == [
        (SEPARATE[1], pytest.approx(1500e-6)),
        (SEPARATE[0], pytest.approx(forward_us * 1e-6)),
    ]


def test_the_same_operators_are_no_evidence_that_the_function_slowed_the_backward_pass():
    (finding,) = (one for one in findings(1000, 1500, other_operators=False) if one.cause.kind == SEPARATE[0])
    assert finding.seconds == pytest.approx(1000e-6)
