"""Looking at series before forecasting them: smoothers, autocorrelation and decomposition.

`data` is anything that `etsjax.fit` takes, with the same `period`, `freq`, `id_col`, `time_col`
and `target_col`. A lone series with no result raises; in a panel it gets NaN and one warning.
"""

from etsjax.explore._correlogram import Correlogram, acf, box_pierce, ljung_box, pacf
from etsjax.explore._decomposition import Decomposition, decompose, guerrero
from etsjax.explore._smoothing import moving_average, smoothing_weights

__all__ = [
    "Correlogram",
    "Decomposition",
    "acf",
    "box_pierce",
    "decompose",
    "guerrero",
    "ljung_box",
    "moving_average",
    "pacf",
    "smoothing_weights",
]
