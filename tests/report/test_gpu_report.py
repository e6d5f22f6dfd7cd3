"""What a report says of a device."""

from playwright.sync_api import expect

import tracediff
from readers.timelines import decoding


def test_the_bound_is_on_the_first_screen_and_a_kernel_is_found_by_name(opened, tmp_path):
    page = opened(tracediff.compare(decoding().write(tmp_path / "a"), decoding(False, "float").write(tmp_path / "b")))
    expect(page.locator("header")).to_contain_text(
        "The baseline is bound by the host, and the candidate by the device."
    )
    page.fill("#kernels input", "GEMM")
    expect(page.locator("#kernels tbody tr")).to_have_count(1)
    expect(page.locator("#kernels tbody tr")).to_contain_text("aten::linear")
