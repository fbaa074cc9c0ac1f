"""The baseline of Le Borgne et al.'s fraud detection handbook, built from its description."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

DELAY = 7
"""Days until a payment's verdict is known."""


def handbook_features(payments: pd.DataFrame, is_fraud: np.ndarray) -> pd.DataFrame:
    """The amount and the clock; and over 1, 7 and 30 days, each customer's payments and each
    terminal's known frauds.
    """
    log, clock = payments.assign(fraud=is_fraud), payments["time"].dt

    def lately(actor: str, column: str, days: int) -> np.ndarray:
        """How many rows the actor had, and their sum."""
        by_actor = log.groupby(actor).rolling(f"{days}D", on="time")[column]
        places = np.argsort(np.argsort(log[actor].to_numpy(), kind="stable"))
        return np.array([by_actor.count(), by_actor.sum()])[:, places]

    features = {
        "amount": log["amount"],
        "weekend": clock.day_of_week >= 5,
        "night": clock.hour <= 6,
    }
    unknown = lately("terminal", "fraud", DELAY)
    for days in (1, 7, 30):
        count, total = lately("customer", "amount", days)
        known, frauds = lately("terminal", "fraud", DELAY + days) - unknown
        features |= {f"payments {days}": count, f"mean amount {days}": total / count}
        features |= {f"known {days}": known, f"risk {days}": frauds / np.maximum(known, 1)}
    return pd.DataFrame(features)


def handbook_forest(
    features: pd.DataFrame, is_fraud: np.ndarray, age: pd.Series, seed: int = 0
) -> RandomForestClassifier:
    """Trained on the latest week that has verdicts. `age` is each payment's, in days."""
    week = age.between(DELAY + 1, DELAY + 7)
    return RandomForestClassifier(random_state=seed).fit(features[week], is_fraud[week])
