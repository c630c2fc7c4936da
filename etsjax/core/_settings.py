"""Every constant that was tuned, with its meaning and the data that chose it.

"M3" is the 3,003 series of that competition, and "simulated" the seeded hard cases in the tests.
Constants of the equations, guards against rounding, a search's starts and tolerance, sizes that
only affect speed, and the rules for reading a table stand beside their code.
"""

# The textbook's models. Chosen to reach R's likelihood on M3, and on simulated series.

MAX_FREE_SEASON = 24  # a longer initial season is solved for directly, not searched for
HARMONIC_NOISE = 2.5  # such a season keeps a harmonic whose power is this many times its noise
RUNAWAY_PACE = 6.0  # a series of n values may move by this many of its ranges in n steps
# A fit that passes that limit this many times over is refused. Holt-Winters has wider bounds.
RUNAWAY_LIMITS = {"ets": 5.0, "holt-winters": 10.0}
# A simulated value counts no further than this many robust deviations from the median, and this
# many levels from the point forecast
FENCES = 10.0, 3.0
LONE_VALUE_SPREAD = 0.25  # one value has no errors to measure, so take this share of its size

# Hierarchies. Chosen on simulated series.
NEWCOMER = 4.0, 4.0  # a sum is in doubt by this many of a new series, fading over these rows
SHORTEST_STOP = 3  # absent rows at a series' end that may mean that it was discontinued
MOST_FILLED = 0.1  # of a sum: if more of it is a guess at a missing value, it is missing too
# Of the correlations, when the forecasts give the variances. Chosen on four real hierarchies.
LEAST_SHRINKAGE = 0.7

# The default's patterns and views. Chosen on the open tasks of docs/accuracy.md. All else in it is
# learned.

CYCLE_BANDWIDTHS = (0.01, 0.6), (0.05, 1.2)  # each a share of the period, and at least these steps
YEAR_BANDWIDTHS = 4.0, 20.0  # in days
CYCLES_NEEDED = 1.15  # of history, before a cycle can have a profile
CYCLES_REMEMBERED = 10  # the fewest over which a value's weight in a profile fades
PROFILE_EVIDENCE = 8.0  # cells' worth of noise that a cycle of the dates must explain
PROFILE_ROBUSTNESS = 0.15, 0.0, 0.4  # of the additive, ratio and log views; ratios stay unbiased
UNUSUAL_CYCLE = 4.0  # times the usual squared error, at which a cycle has half its weight
LOG_OFFSETS = 0.02, 0.5  # sizes added before the log: for any zero, and times the share of zeros
FARTHEST = 4.0  # times the size of all the other values, that one may lie beyond them
NEAR_ZERO = 0.01  # of a series' size, below which a value begins to count as a zero
RETURNS = 0.1, 50.0  # the share of negative values that keeps the floor; what one in a run counts
WHOLE_BELOW = 100.0  # whole numbers with a mean below this get whole quantiles and paths

# The effects of regressors, holidays and the calendar. Chosen on simulated sales, grocery items,
# orange juice, electricity and M3's monthly histories.

# The prior deviation τ of a log effect: a regressor's for each of its units, and its change over
# the years; a holiday's, that of a day beside one, and the elasticity to the days in a month
EFFECT_SCALES = {"regressor": 0.35, "change": 0.04, "holiday": 0.1, "beside": 0.03, "calendar": 0.1}
EFFECT_TAIL = 0.5  # κ: the prior's variance is τ² + κ b², which is Cauchy's at a half
EFFECT_HUBER = 4.0  # deviations, past which a pair of rows pulls no harder
EFFECT_MEMORY = 4, 200  # a regressor's effect may have changed in this many cycles, or rows
# By how much effects that add must beat those that multiply: in log likelihood, and for each pair
ADDITIVE_PENALTY = 4.0, 0.02

# Pooling. Chosen on house sales, beer, grocery items and simulated groups.

POOL_SPREADS = 0.6, 0.3  # the usual deviation in a group of a loading, and of a log effect
POOL_ROWS = 2.0  # over a series' rows: the least error in its own estimate of either
POOL_NOISE = 0.1  # the variance of u about its group's index, apart from its own noise
SIGNED_LEVEL = 20.0  # times its size: the level at which a series that takes both signs is pooled
