"""Every constant that was tuned, with its meaning and the data that chose it.

"M3" is the 3,003 series of that competition, "M4 hourly" its 414 hourly ones, and "simulated" the
seeded hard cases in the tests. Constants of the equations, guards against rounding, sizes that only
affect speed, and the rules for reading a table stand beside their code.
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
CYCLED_STARTS = 0.05, 0.6  # α with several seasons, where streaks give an optimum near each
TABLE_TOLERANCE = 1e-5  # on −2 log L: where a table's search stops
MAX_FREE_SEASON = 24  # a longer initial season is solved for directly, not searched for
HARMONIC_NOISE = 2.5  # such a season keeps a harmonic whose power is this many times its noise

# The combination. Chosen by MASE and MSIS on M3.

# The candidates. L is an additive error on the log scale, where every part multiplies.
COMBINED_CODES = (
    *("ANN", "MNN", "LNN", "AAN", "MAN", "LAN", "AAdN"),
    *("ANA", "LNA", "AAA", "LAA", "MAA", "MNM", "MAM"),
)
# Without regressors, a model of log y is for compound growth, and must win by this much AICc
LOG_PENALTY = 34.0
LOG_GROWTH = 0.4  # and is tried if the log of y changes this much from one half to the other
LOG_PENALTY_WITH_REGRESSORS = 6.0
CREDIT = 1.5  # in AICc, for a multiplicative error and for a trend
# Beta(a, b) priors on how far alpha, beta, gamma and phi lie through their ranges
PRIORS = ((2.0, 1.0), (1.0, 8.0), (1.5, 2.0), (1.5, 1.0))
COMBINED_STARTS = ((0.4, 0.05, 0.15, 0.8, 1.0),)  # the priors smooth local optima away
COMBINED_TOLERANCE = 1e-1  # a weight needs only a rough AICc
SLOPE_DOUBT = 0.5  # a trend's variance grows by this share for each history's length ahead
# A variance is multiplied by the fading mean of its squared errors over their mean, to this power
RECENT_FADING, RECENT_SAY = 0.85, 0.3
DISAGREEMENT = 2.6  # the candidates' variance about their mean counts this many times
TEMPERATURE = 17.0  # a weight is exp(−ΔAICc·n^¼ / this); Akaike's trusts the winner too much
NEGLIGIBLE_WEIGHT = 0.002  # of the best candidate's, below which one is dropped
# AICc's correction is made for this many more values. In full, it would deny a short series its
# evident trend or season, and the priors and the averaging already guard against overfitting.
SAMPLE_CREDIT = 16
UNEVEN = 0.45  # (mean |ε|)² / mean ε², below which one error dominates; 0.64 if normal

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

# Amounts that are never negative. Chosen by MSIS on M3, and checked on simulated series.

MEAN_KNEE = 0.2  # deviations above zero, below which a falling mean bends to stay positive
TAIL_KNEE = 0.25  # of the centre, on the scale of the root: below it a tail bends to stay positive
FARTHEST_TAIL = 15.0  # scales from the centre: past it, a square of t would have no variance
LOG_VARIANCE = 1.0  # the most variance on the log scale that counts towards a mean

# Odd values. Chosen on simulated series, and checked on M3.

ODD = 7.5  # usual changes from its neighbours that make a value odd
ODD_IN_CONSTANT = 0.4  # in a series with no noise, that share of its root: about a doubling
BURST = 3  # the most odd values in a row
ODD_MEMORY = 7  # an odd last value also differs from one at least this many rows before
ODD_WINDOW = 128  # the rows, or three cycles if that is more, that an update judges new values by
SHIFT_CHANCE = 0.03  # that an odd last value is a shift: enough for a 95% interval to hold it
LARGEST_SHIFT = 2.0  # a shift that is believed adds at most this many times the level
ABSURD_SHIFT = 20.0  # and a value past this many is only an accident

# When an update fits a series again. Chosen on simulated series, and checked on M5 items.
ALARM = 3.0, 20.0  # the surprise that a row may bring, and the sum past that which is too much
ALARM_DOF = 6.0  # an error's surprise is that of Student's t, so that one counts only so far
ODD_RECURS = 3  # odd values in a series, or two at one place in the season, that call for a refit
OUTGROWN = 2.0  # times the rows that were fitted

# Hierarchies. Chosen on simulated series.
NEWCOMER = 4.0, 4.0  # a sum is in doubt by this many of a new series, fading over these rows
SHORTEST_STOP = 3  # absent rows at a series' end that may mean that it was discontinued
MOST_FILLED = 0.1  # of a sum: if more of it is a guess at a missing value, it is missing too
# Of the correlations, when the forecasts give the variances. Chosen on four real hierarchies.
LEAST_SHRINKAGE = 0.7

# Counts and zeros. Chosen by quantile loss on car parts, daily pasta sales and M5 items.

SMALL_COUNT = 30.0  # whole numbers whose mean sale is below this may be counts
SMALL_WHOLE = 100.0  # and below this, their quantiles and paths are whole numbers
LAUNCH = 8.0  # zeros at the start are before a launch if their log probability is below minus this
INTERRUPTION_DAYS = 7.0  # a run of zeros this long is as likely to be the end as a pause
IDLE_ROWS = 12.0  # so many zeros since the last sale halve the slope of its amount
RAMP_PENALTY, RAMP_VALUES = 40.0, 36  # a trend after a launch pays this AICc, less as values accrue
RAMP_ROWS = 5  # the most rising values after a launch that are passed over
COUNT_SCATTER = 0.3  # a count's variance about its neighbours is at least this share of its mean
# α, φ, the smoothing of the usual rate, and the log of the prior weight
COUNT_SETS = (
    *(
        (alpha, 0.98, 0.001, prior)
        for alpha, prior in ((0.03, -3.8), (0.06, -2.4), (0.12, -1.0), (0.24, -0.4))
    ),
    *(
        (alpha, 0.93, 0.005, prior)
        for alpha, prior in ((0.03, -3.8), (0.06, -2.4), (0.12, -1.0), (0.24, -0.4))
    ),
    (0.0, 1.0, 0.0, -2.0),
    (0.1, 1.0, 0.0, -2.0),
    (0.3, 1.0, 0.0, -2.0),
    (0.7, 1.0, 0.0, -4.0),
)
# The same for the chance of a sale. Chosen on simulated series.
SALE_SETS = (
    *((alpha, 1.0, 0.0, prior) for alpha, prior in ((0.0, 0), (0.02, 0), (0.05, -0.5), (0.1, -1))),
    *(
        (alpha, 1.0, 0.0, prior)
        for alpha, prior in ((0.2, -1.5), (0.4, -2), (0.7, -2.5), (0.95, -2.5))
    ),
    *(
        (alpha, 0.93, 0.005, prior)
        for alpha, prior in ((0.1, -2), (0.3, -3.5), (0.6, -5), (0.95, -6))
    ),
)
FADING = 0.996  # of a value's say in the weights, season and dispersion, at each later value
LARGEST_STEP = 6.0  # deviations of a count that can move its level
LEVEL_DOUBT = 0.5  # the share of a count's level's random walk that widens its forecast
DISPERSION_CREDIT = 12.0  # the first guess at the dispersion is worth this total of sales
LEAST_DISPERSION = 1.05
LEAST_CHANCE = 0.002, 0.02  # no zero, and no sale, counts as less likely than this
# No set falls further behind the best in log likelihood, for a sale and for a count, so that
# each can soon take over
SETBACK = 8.0, 20.0
LONG_FADING = 0.9985  # the same as FADING, for a value's say in the usual rate
SEASON_NOISE = 2.5  # a rate's season is shrunk to nothing if it is only this many times its noise
YEAR_STRENGTHS = 0.0, 0.7, 1.0, 1.1, 1.25  # what a rate's profile of the year is tried at
YEAR_EVIDENCE = 0.2  # the log likelihood that it must gain a row, at a mean of 1
OFF_SEASON = 0.003  # the least that the time of year multiplies a rate by
EFFECT_PRIOR = 1.0  # the deviation of a regressor's effect on a log count, over its whole range
MOST_LOG_EFFECT = 4.0
LOCAL_ROWS = 29  # a regressor's effect on a count is measured against the level of so many rows

# Long seasons and dates. Chosen on the open tasks of docs/accuracy.md.

LONG_PERIOD = 24  # from here a season is smoothed by the grid, with or without dates
OFFSETS = 0.02, 0.5  # typical sales that may be added before the log
LOG_CREDIT = 0.02  # in log likelihood a value, for the plain log over the other scales
COMPOUND_GROWTH = 0.5  # the rise in the log, past which a forecast grows in a straight line
RECURRING_ZEROS = 0.5  # the share of zeros that must follow one, a step and a cycle later
CLOSED_BY_CHANCE = 0.01  # a holiday is closed if its zeros are less likely than this
# A trend's log weight falls by the squares of the first over the number of values, and of the
# longest gap over the second
TREND_VALUES, TREND_GAP = 24.0, 60.0
RECORD_MARGIN = 1.5  # an error this many times the largest earlier one begins to be a shift
ZERO_SHARPNESS = 3.0  # log odds of a sale, for each scale that the median lies above zero
MEDIAN_KNEE = 0.05  # as MEAN_KNEE
# α, β/α and φ of the grid, for daily and weekly data and for finer
TRENDS = (
    *((alpha, 0.0, 1.0) for alpha in (0.005, 0.03, 0.1, 0.3, 0.9)),
    *((0.05, 0.02, 1.0), (0.3, 0.05, 0.97), (0.9, 0.3, 0.9), (0.8, 0.2, 0.995)),
)
FINE_TRENDS = (*((alpha, 0.0, 1.0) for alpha in (0.001, 0.01, 0.05, 0.3)), (0.02, 0.01, 0.999))
FIRST_GAINS = (0.03, 0.12, 0.35)  # γ/(1 − α) of the day in finer data
GAINS = (0.0, 0.03, 0.15)  # and of any other season
LEADS = (1, 2, 4, 8, 16, 32)  # with one, two and four of the shortest long season, and the others
FAR_LEAD = 5  # which of them shows how long streaks last
WINDOW_CYCLES, WINDOW_ROWS = 26, (730, 9000)  # the last cycles that are judged, within these rows
MOST_ORIGINS = 1500  # in a longer window, only every so many rows are forecast from
ERROR_MEMORY, LEAST_MEMORY = 0.5, 30.0  # an error's say fades over this share of it, or these rows
SHARPNESS = 0.5, 40.0  # a weight is the error to minus this times the errors' number, at most that
SHARE_CREDIT, LEAD_CREDIT, SPREAD_CREDIT = 5.0, 3.0, 20.0  # errors that a default is worth
SMALL_SAMPLE = 5.0  # the scale of n errors is widened by this over n, as the best were chosen
# Bandwidths of the profiles: a season's as a share of it and at least some steps, the rest in days
SEASON_WIDTHS = (0.01, 0.6), (0.05, 1.2)
YEAR_WIDTHS, YEAR_STEP_WIDTH, MONTH_WIDTHS = (0.3, 4.0, 20.0), 0.22, (0.1, 1.5)
YEARS_NEEDED, MONTHS_NEEDED = 1.15, 2.9
EMPTY_WEIGHT = 1e-3  # of a value: a place with none near it gets no effect
CONFIRMED = 8.0  # typical departures that a cycle's value may lie past every other cycle's
PROFILE_NOISE = 6.0  # a profile must explain this many cells' worth of noise to count at all
MOST_STACKED = 1.05
HOLIDAY_SPAN, HOLIDAY_NOISE = 15, 2.0  # the days that one is compared with; as SEASON_NOISE
LONGEST_STREAK = 0.98  # the most autocorrelation that widens a regressor's standard error
EFFECT_NOISE = 4.0  # as SEASON_NOISE, for a regressor
REGRESSOR_MEMORY, OLD_SAY = (4, 200), 0.02  # in cycles or rows; the say that any row keeps

# The default's patterns and views. Chosen on the open tasks of docs/accuracy.md. All else in it is
# learned.

CYCLE_BANDWIDTHS = (0.01, 0.6), (0.05, 1.2)  # each a share of the period, and at least these steps
YEAR_BANDWIDTHS = 4.0, 20.0  # in days
CYCLES_NEEDED = 1.15  # of history, before a cycle can have a profile
CYCLES_REMEMBERED = 10  # the fewest over which a value's weight in a profile fades
PROFILE_EVIDENCE = 8.0  # cells' worth of noise that a cycle of the dates must explain
PROFILE_ROBUSTNESS = 0.15, 0.0, 0.4  # of the additive, ratio and log views; ratios stay unbiased
LOG_OFFSETS = 0.02, 0.5  # sizes added before the log: for any zero, and times the share of zeros
NEAR_ZERO = 0.01  # of a series' size, below which a value begins to count as a zero
RETURNS = 0.1, 50.0  # the share of negative values that keeps the floor; what one in a run counts
WHOLE_BELOW = 100.0  # whole numbers with a mean below this get whole quantiles and paths
