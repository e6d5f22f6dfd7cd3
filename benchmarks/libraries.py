"""Check the probes on JAX, Keras, TensorFlow and ONNX Runtime, which are too large to install for the tests.

usage: libraries.py [NAME ...]
Each runs its checks in libraries/, with the packages and the variables of one pair in pairs/cases.toml.
"""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

from recording import installed
from score import PAIRS

CHECKS = {
    "jax": ("test_jax.py", "jax-wider"),
    "keras-torch": ("test_keras.py", "keras-torch"),
    "keras-jax": ("test_keras.py", "keras-jax"),
    "keras-tensorflow": ("test_keras.py", "keras-tensorflow"),
    "tensorflow": ("test_tensorflow.py", "tensorflow-eager"),
    "onnxruntime": ("test_onnxruntime.py", "onnx-one-by-one"),
}


def passes(name):
    file, pair = CHECKS[name]
    case = tomllib.loads((PAIRS / "cases.toml").read_text())[pair]
    variables = {**os.environ, **case.get("variables", {}), "PYTHONPATH": str(installed(case["packages"]))}
    print(name, flush=True)
    folder = Path(__file__).resolve().with_suffix("")
    command = [sys.executable, "-m", "pytest", "-q", "--import-mode=prepend", str(folder / file)]
    return subprocess.run(command, env=variables, check=False).returncode == 0


if __name__ == "__main__":
    failed = [name for name in sys.argv[1:] or CHECKS if not passes(name)]
    sys.exit(f"failed: {' '.join(failed)}" if failed else 0)
