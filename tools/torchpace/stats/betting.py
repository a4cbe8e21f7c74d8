"""Evidence that rounds lie above a value, which holds however often it is looked at.

Which side gets which place is drawn at random, so a round's log ratio is as likely to fall above
the true one as below it, whatever shape the noise has. A gambler who bets that rounds lie above the
true value cannot expect to gain, and multiplies the stake by N with a chance of at most 1/N,
however long the game goes on (Ville's inequality).
"""

from collections.abc import Sequence

import numpy as np

from torchpace.stats import quantiles

# Each end of a 95% interval is wrong one time in 40.
INTERVAL_ODDS = 40

# The stake is spread over gamblers. Each bets up to a share of its wealth, and less on a value
# that is small beside its scale. The first bets all on the sign, and decides clear cases soonest.
_SCALES = (1e-9, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32)
_GAMBLERS = np.array([(1, 1e-9), *((share, scale) for share in (0.95, 0.6) for scale in _SCALES)])
# Enough for it to win an interval's odds alone in six rounds.
_STAKES = np.array([0.63, *[0.37 / (len(_GAMBLERS) - 1)] * (len(_GAMBLERS) - 1)])


def above(logs: Sequence[float], value: float, sign: float = 1) -> float:
    """What a stake of 1 has grown to, betting that each of `sign * logs` is above the value."""
    shares, scales = _GAMBLERS.T[:, :, None]
    gains = shares * np.tanh((sign * np.array(logs) - value) / scales)
    return float(_STAKES @ np.prod(1 + gains, axis=1))


def interval(logs: Sequence[float]) -> tuple[float, float] | None:
    """The values that neither bet has ruled out: a 95% confidence sequence. It takes six rounds."""
    bound = max(map(abs, logs)) + 1
    if above(logs, -bound) < INTERVAL_ODDS:
        return None

    def lowest(sign: int) -> float:
        return quantiles.solve(lambda at: -above(logs, at, sign), -INTERVAL_ODDS, -bound, bound)

    return lowest(1), -lowest(-1)
