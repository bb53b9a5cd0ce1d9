"""The usual ways to say "no value"."""

import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

MISSING = [
    *(None, math.nan, Decimal("NaN"), Decimal("sNaN"), complex("nan"), pd.NA, pd.NaT),
    *(kind("nan") for kind in (np.float16, np.float32, np.float64, np.longdouble, np.complex64)),
    *(np.datetime64("NaT", "ns"), np.timedelta64("NaT", "ns"), np.array(np.nan)),
    *(np.ma.masked, np.ma.array(1, mask=True), pa.scalar(None, pa.int64())),
]
NUMERIC_TYPES = ["Int64", "Float32", "float32", "category", "int64[pyarrow]"]
TEXT_TYPES = ["object", "string", "category", "string[pyarrow]"]
# Each holds a 1, and then nothing.
COLUMNS = [
    *(pd.Series([1, None], dtype=kind, index=[7, 3]) for kind in NUMERIC_TYPES),
    *(pd.Series(["1", None], dtype=kind) for kind in TEXT_TYPES),
    pd.array([1, None], dtype="Int8"),
    np.array([1, np.nan], dtype=np.longdouble),
    np.array([1, pd.NA], dtype=object),
    np.ma.array([1, 1], mask=[0, 1]),
    np.ma.array(["1", "1"], mask=[0, 1]),
    pa.array([1, None]),
    pa.chunked_array([["1"], [None]], pa.string()),
]
