"""The `%%tracediff` cell magic, which `%load_ext tracediff` adds to IPython."""

import dataclasses
import tempfile
from pathlib import Path

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from tracediff import _api
from tracediff.model.errors import TracediffError


class CellMagic:
    """Run the cell once, and compare it with the baseline cell.

    %%tracediff baseline    Keep this cell's run as the baseline.
    %%tracediff candidate   Show how this cell differs from the baseline, and return the Comparison.
    %%tracediff             The baseline if there is none yet, and else a candidate.
    """

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._baseline: _api.Run | None = None

    def __call__(self, line: str, cell: str) -> _api.Comparison | None:
        side = line.partition("#")[0].strip() or ("candidate" if self._baseline else "baseline")
        if side not in ("baseline", "candidate"):
            raise UsageError(f"%%tracediff takes `baseline`, `candidate` or nothing, and not `{side}`.")
        if side == "candidate" and not self._baseline:
            raise UsageError("There is nothing to compare with. First run a cell that begins `%%tracediff baseline`.")
        try:
            run = self._record(cell, f"the {side} cell")
            if side == "candidate" and self._baseline:
                return _api.compare(self._baseline, run)
        except TracediffError as error:
            raise UsageError(str(error)) from None
        self._baseline = run
        print("Recorded as the baseline. A cell that begins with %%tracediff is now compared with it.")
        return None

    def _record(self, cell: str, name: str) -> _api.Run:
        shell = self._shell
        source = "\n" + shell.input_transformer_manager.transform_cell(cell)  # The magic has the cell's first line.
        code = compile(source, shell.compile.cache(source, shell.execution_count), "exec", dont_inherit=True)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "cell.json")
            with _api.capture(path):
                exec(code, shell.user_global_ns, shell.user_ns)
            run = _api.load(path)
        return _api.Run(dataclasses.replace(run._side, name=name))
