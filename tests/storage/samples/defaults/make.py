"""Make fits of the default that 0.3 replaced. It is run with etsjax 0.2.0."""

from pathlib import Path

import numpy as np

import etsjax
from etsjax._storage.files import FORMAT

assert FORMAT == 2
t = np.arange(32)
y = 50 + t / 2 + np.array([9, -4, 2, -7])[t % 4] + np.sin(t**2).round(2)
models = {
    "plain": "combined",
    "chosen": etsjax.Best({"default": "combined", "mean": etsjax.Mean()}, h=2, windows=1),
    "adjusted": etsjax.Deseasonalised(etsjax.ETS()),
}
fits = {
    "options": etsjax.fit(y, models, 4, ceiling=70),
    "best": etsjax.fit(y, period=4, transform="log").best(),
    "fixed": etsjax.fit(y, etsjax.ETS(alpha=0.3), 4, ceiling=70),
    "from-core": etsjax.from_core(y, *etsjax.fit(y, period=4).to_core()),
}
for name, fit in fits.items():
    fit.save(Path(__file__).with_name(f"{name}.etsjax"))
