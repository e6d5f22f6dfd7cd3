"""Which package, and which layer, a library's time belongs to."""

from scripted import MAIN, PLAIN, changes_us, compared, scripted

FILTER, SORT = "@kit/core.py:filter", "@numpy/_core/fromnumeric.py:sort"


def by_package(stack, versions, package="kit"):
    baseline, candidate = (
        scripted({**PLAIN, stack: cost}, settings={f"version.{package}": version, "version.numpy": "2.4"})
        for cost, version in zip((100, 900), versions, strict=True)
    )
    return {row.name: round(row.delta * 1e6) for row in compared(baseline, candidate).packages if abs(row.delta) > 1e-9}


def test_a_release_has_the_time_of_the_unchanged_packages_that_it_calls():
    assert by_package((MAIN, FILTER, SORT), ("1.0", "1.1")) == {"kit": 800}
    assert by_package((MAIN, FILTER, SORT), ("1.0", "1.0")) == {"numpy": 800}


def test_what_the_script_calls_from_its_own_callback_is_not_the_releases():
    assert by_package((MAIN, FILTER, "train.py:keep", SORT), ("1.0", "1.1")) == {"numpy": 800}


def test_a_library_imported_by_its_other_name_keeps_its_version():
    stack = (MAIN, "@lightning/pytorch/trainer/trainer.py:Trainer.fit", SORT)
    assert by_package(stack, ("2.5", "2.6"), "lightning") == {"pytorch_lightning": 800}


def test_a_new_call_of_pandas_is_one_finding_in_a_layer_that_names_it():
    apply = (MAIN, "@pandas/core/frame.py:DataFrame.apply")
    parts = ("generic.py:NDFrame.__getattr__", "series.py:Series.__init__", "apply.py:series_generator")
    result = compared(scripted(PLAIN), scripted({**PLAIN, **{(*apply, f"@pandas/core/{one}"): 600 for one in parts}}))
    assert changes_us(result) == {"user.pandas": 1800}
    assert [(one.cause.subject, round(one.seconds * 1e6)) for one in result.findings] == [("DataFrame.apply", 1800)]
