"""Generate a synthetic payments table, in which a fraud is unusual only for its user."""

import numpy as np
import pandas as pd

_COUNTRIES = np.array(["US", "DE", "GB", "FR", "ES", "IT", "NL", "BR", "IN", "JP"])
_CHANNELS = np.array(["card", "web", "mobile"])
_LOG_PRICES = {
    "groceries": 0.0,
    "restaurants": -0.2,
    "transport": -0.9,
    "fuel": 0.2,
    "clothing": 0.5,
    "electronics": 1.2,
}
"""What each kind of shop adds to the logarithm of the amount."""


def make_payments(
    n_rows: int = 20_000,
    *,
    n_users: int = 400,
    contamination: float = 0.01,
    random_state: int | None = None,
) -> tuple[pd.DataFrame, np.ndarray]:
    """Generate synthetic payments with fraud that only the context reveals.

    Each user has a home country, a spending level, a usual time of day, and favourite channels and
    shops. A few users make many payments, and many make few. A fraud is one user's payment booked
    to another, so no column gives it away without the ``user`` column. Nothing is downloaded.

    Parameters
    ----------
    n_rows : int, default=20000
        The number of payments. They cover 90 days.
    n_users : int, default=400
        The number of users. The least active may have no payments.
    contamination : float, default=0.01
        The probability that a payment is booked to a random user. The share of fraud is a little
        lower, since that user may be the payer.
    random_state : int, optional
        The seed. One seed always gives the same table.

    Returns
    -------
    payments : pandas.DataFrame
        The columns ``user``, ``time``, ``amount``, ``country``, ``channel`` and ``shop``, in order
        of time.
    is_fraud : numpy.ndarray of int
        1 for a fraud and 0 for a normal payment.

    Examples
    --------
    >>> from pyod_context.datasets import make_payments
    >>> payments, is_fraud = make_payments(1_000, n_users=20, random_state=0)
    >>> list(payments.columns)
    ['user', 'time', 'amount', 'country', 'channel', 'shop']
    >>> is_fraud.shape
    (1000,)
    """
    rng = np.random.default_rng(random_state)
    activity = rng.lognormal(0, 1.2, n_users)
    payer = rng.choice(n_users, n_rows, p=activity / activity.sum())
    is_fraud = rng.random(n_rows) < contamination
    account = np.where(is_fraud, rng.permutation(payer), payer)

    popularity = 1 / np.arange(2, len(_COUNTRIES) + 2)
    home = rng.choice(len(_COUNTRIES), n_users, p=popularity / popularity.sum())
    abroad = rng.random(n_rows) < 0.02
    country = np.where(abroad, rng.integers(len(_COUNTRIES), size=n_rows), home[payer])
    shop = _by_habit(rng, payer, n_users, len(_LOG_PRICES), concentration=1.5)
    channel = _by_habit(rng, payer, n_users, len(_CHANNELS), concentration=0.4)
    user_level = rng.normal(3.4, 0.9, n_users)
    level = user_level[payer] + np.array(list(_LOG_PRICES.values()))[shop]
    usual_hour = rng.normal(14, 3, n_users)
    hour = rng.normal(usual_hour[payer], 2.5) % 24
    seconds = (rng.integers(90, size=n_rows) * 24 + hour) * 3600

    payments = pd.DataFrame(
        {
            "user": np.array([f"u{user}" for user in range(n_users)], object)[account],
            "time": pd.Timestamp("2026-01-05") + pd.to_timedelta(seconds.round(), unit="s"),
            "amount": rng.lognormal(level, 0.35).round(2),
            "country": _COUNTRIES.astype(object)[country],
            "channel": _CHANNELS.astype(object)[channel],
            "shop": np.array(list(_LOG_PRICES), object)[shop],
        }
    )
    order = np.argsort(seconds, kind="stable")
    return payments.iloc[order].reset_index(drop=True), (account != payer)[order].astype(int)


def _by_habit(
    rng: np.random.Generator, payer: np.ndarray, n_users: int, n_choices: int, concentration: float
) -> np.ndarray:
    """Draw a choice for each payment from its payer's preferences, which are Dirichlet draws."""
    shares = rng.dirichlet(np.full(n_choices, concentration), n_users)
    return (rng.random((len(payer), 1)) > shares.cumsum(axis=1)[payer, :-1]).sum(axis=1)
