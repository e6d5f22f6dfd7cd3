from hypothesis import given
from hypothesis import strategies as st

from tracediff.reproduce.privacy import Words, rounded

WHOLE = st.integers(-(10**12), 10**12) | st.integers(900, 70_000)


@given(WHOLE, st.integers(0, 300))
def test_rounding_keeps_the_order_and_few_digits(number, more):
    near = rounded(number)
    assert near <= rounded(number + more) and abs(near - number) <= abs(number) / 20
    assert abs(near) < 1000 or len(str(abs(near)).rstrip("0")) <= 2 or len(f"{abs(near):b}".rstrip("0")) <= 3


def test_usual_sizes_are_kept():
    sizes = [63, 688, 1024, 1280, 1536, 4096, 32_000]
    assert list(map(rounded, sizes)) == sizes and rounded(0.73519) == 0.74


def test_only_a_librarys_whole_strings_and_names_get_through(tmp_path):
    (path := tmp_path / "library.py").write_text(
        "def fit(self, epochs=1):  # Written by Alice\n    self.to_q = ['mean', 'a salary', '/etc', '../up']\n"
    )
    words = Words([str(path)])
    known, unknown = ["fit", "epochs", "to_q", "mean"], ["Alice", "salary", "mea", "/etc", "../up"]
    assert list(map(words.shown, known)) == known
    assert list(map(words.shown, [*unknown, "Alice"])) == ["word0", "word1", "word2", "word3", "word4", "word0"]
