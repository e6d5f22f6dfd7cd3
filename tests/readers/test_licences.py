from importlib.metadata import distribution

import pytest

from tracediff.readers.spool.licences import is_open_source


@pytest.mark.parametrize("name", ["numpy", "pandas", "scipy", "sympy", "torch", "transformers", "lightning", "tqdm"])
def test_real_packages_are_open_however_they_say_so(name):
    assert is_open_source(distribution(name).read_text("METADATA"))


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ("License: Apache License 2.0", True),
        ("License: LGPLv3+", True),
        ("License: UNKNOWN\nClassifier: License :: OSI Approved :: Nokia Open Source License", True),
        ("License: Copyright A.\n        Permission is hereby granted, free\n        of charge", True),
        ("License: UNKNOWN\nLicense-File: LICENSE\n\nThe MIT licence does not apply.", False),
        ("License: Copyright A. All rights reserved. Do not submit.", False),
        ("License-Expression: MIT AND LicenseRef-Ours", False),
        ("License: MIT\nClassifier: License :: Other/Proprietary License", False),
    ],
)
def test_what_counts_as_a_declaration(headers, expected):
    assert is_open_source(f"Name: kit\n{headers}\n") == expected
