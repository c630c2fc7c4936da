"""Every constant that was tuned, with its meaning and the data that chose it.

"M3" is the 3,003 series of that competition, "M4 hourly" its 414 hourly ones, and "simulated" the
seeded hard cases in the tests. Constants of the equations, and sizes that only affect speed, stand
beside their code.
"""

# The search. Chosen to reach R's likelihood on M3 in few evaluations.

# The likelihood has local optima, so there are several starts: how far alpha, beta, gamma and phi
# lie through their ranges, and whether to use the guessed slope and season. The last start suits
# erratic series.
STARTS = (
    (0.3, 0.1, 0.05, 0.8, 1.0),
    (0.02, 0.02, 0.01, 0.8, 1.0),
    (0.8, 0.4, 0.3, 0.5, 1.0),
    (0.1, 0.002, 0.3, 0.5, 0.0),
)
TABLE_TOLERANCE = 1e-5  # on −2 log L: where a table's search stops
MAX_FREE_SEASON = 24  # a longer initial season is solved for directly, not searched for
HARMONIC_NOISE = 2.5  # such a season keeps a harmonic whose power is this many times its noise

# The combination. Chosen by MASE and MSIS on M3.

# Beta(a, b) priors on how far alpha, beta, gamma and phi lie through their ranges
PRIORS = ((2.0, 1.0), (1.0, 6.0), (1.5, 2.0), (2.0, 1.0))
COMBINED_STARTS = ((0.4, 0.05, 0.15, 0.8, 1.0),)  # the priors smooth local optima away
COMBINED_TOLERANCE = 1e-2  # a weight needs only a rough AICc
TEMPERATURE = 8.0  # a weight is exp(−ΔAICc / this); Akaike's 2 trusts the winner too much
NEGLIGIBLE_WEIGHT = 0.01  # of the best candidate's, below which one is dropped
# AICc's correction is made for this many more values. In full, it would deny a short series its
# evident trend or season, and the priors and the averaging already guard against overfitting.
SAMPLE_CREDIT = 16
UNEVEN = 0.35  # (mean |ε|)² / mean ε², below which one error dominates; 0.64 if normal

# Forecasts that stay on the scale of the data. Chosen on simulated series, and checked on M3.

RUNAWAY_LEADS = (1, 6, 12, 24)  # the steps ahead at which a fitted model is judged
RUNAWAY_PACE = 6.0  # a series of n values may move by this many of its ranges in n steps
HOPELESS = 5.0  # a model that passes that limit this many times over is refused
HOPELESS_CLASSICAL = 10.0  # the same for Holt-Winters, whose parameters have wider bounds
# A multiplicative error's deviation stops at this many means. It compounds without end, but in a
# tail that no interval reaches: a lognormal's 97.5% quantile is at most six means above the mean.
WIDEST = 3.0
SIMULATED_PATHS = 5000  # for the models whose moments have no closed form
FENCE = 10.0  # robust deviations from the median, past which a simulated value counts no further
FENCE_LEVELS = 3.0  # nor past this many levels from the point forecast, as most paths may explode
LONE_VALUE_SPREAD = 0.25  # one value has no errors to measure, so take this share of its size
EVIDENT_EFFECT = 3.5  # standard errors from zero, past which a regressor is extrapolated freely

# Long seasons. Chosen by MASE on M4 hourly.

LONG_PERIOD = 24  # from here errors run in streaks, which the likelihood chases with a high alpha
ALPHA_CAPS = (1.0, 0.1, 0.01)  # so each model is fitted with each of these as alpha's upper bound
FAR_START = (0.7, 0.01, 0.15, 0.8, 1.0)
FAR_LEADS = 24  # and judged by its errors up to this many steps ahead
FAR_ORIGIN_EVERY = 5  # neighbouring origins make nearly the same errors
FAR_TEMPERATURE = 100.0  # such errors overlap, so they are weaker evidence
FAR_VALUES, FAR_CYCLES = 336, (2, 5)  # the series needs this many values, within these cycles
FAR_SHIFT = 5.0  # mean absolute changes that mark a last shift, which a low alpha cannot follow

# Spikes. Chosen on simulated series, and checked on M3.

SPIKE = 10.0  # in changes of the median-smoothed series, which are about 0.7 of the noise
SPIKE_IN_LOGS = 6.5  # the threshold that confirms one in logs
SPIKE_LEFT = 0.6  # of a spike must be left once a season or the regressors are allowed for
BURST = 3  # the most values in one spike
RARE = 0.04  # more of a series than this are its character, not accidents
LAUNCH = 4  # the fewest zeros before a launch, and the fewest values after it
SURPRISE = 8.0  # one-step deviations that make a spike in an update
