"""Make a feature for each sensor, from a table that carries its columns' descriptions."""

import numpy as np
import pandas as pd
from truth import Clock

generator = np.random.default_rng(0)
readings = pd.DataFrame(generator.normal(size=(40_000, 60)), columns=[f"channel_{index}" for index in range(60)])
readings["sensor"] = generator.integers(5000, size=len(readings))
readings.attrs["columns"] = {name: {"unit": "volt", "range": [-5, 5]} for name in readings.columns}

with Clock(None, None):
    high = readings.groupby("sensor")["channel_0"].apply(lambda values: (values > 1).sum() / len(values))
print(high.mean())
