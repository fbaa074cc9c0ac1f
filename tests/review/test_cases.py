import numpy as np
import pandas as pd
import pytest

from tests.history.logs import TODAY, awkward, burst, later, past, timed, trained, with_burst
from tests.history.test_order import in_zone
from tests.support import CONTEXTUAL, fitted, make, today


@pytest.mark.parametrize("name", CONTEXTUAL)
def test_a_burst_is_the_first_case(name, serve):
    cases = trained(name).cases(with_burst(), window="10min")
    assert list(cases) == ["user", "start", "end", "n_rows", "score", "reason"]
    start = TODAY + pd.Timedelta(hours=30)
    assert cases.iloc[0, :4].tolist() == ["u7", start, start + pd.Timedelta("10min"), 40]
    assert "40 events in 30 minutes for user u7; usually under" in cases["reason"][0]
    assert cases["score"].is_monotonic_decreasing
    assert cases["reason"].iloc[-1] == "nothing unusual"
    served = serve(trained(name)).cases(with_burst(), "10min")
    pd.testing.assert_frame_equal(served[:3], cases[:3], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("window", ["10min", "1d", "6H", "7d", pd.Timedelta(hours=5), "00:45:00"])
def test_cases_are_the_groups_that_pandas_finds(window):
    log = awkward()
    length = pd.Timedelta({"1d": "1D", "6H": "6h", "7d": "7D"}.get(window, window))
    wanted = log.groupby(
        ["user", log["time"].dt.floor(length).rename("start")], dropna=False
    ).size()
    cases = trained().cases(log, window)
    found = cases.groupby(["user", "start"], dropna=False)["n_rows"].sum()
    assert len(cases) == len(wanted)
    assert found.tolist() == wanted.tolist()
    assert ((cases["end"] - cases["start"]).dropna() == length).all()


def test_a_thousand_ordinary_rows_do_not_outrank_three_odd_ones():
    rng = np.random.default_rng(0)

    def busy(day):
        sizes = rng.lognormal(4, 0.4, 1_000)
        return burst(1_000, "robot", day, seconds=3_000, bytes=sizes, terminal=200)

    log = pd.concat([past(), *map(busy, pd.date_range("2026-03-02", periods=21))])
    odd = burst(3, start=TODAY, seconds=3_000, bytes=[400, 500, 600])
    cases = timed().fit(log).cases(pd.concat([busy(TODAY), odd]), "1h")
    assert cases["n_rows"].tolist() == [3, 1_000]


def test_an_impostor_is_a_case_though_no_row_is_new():
    """Each user has a dozen commands of its own, and has used all the others a few times."""
    rng = np.random.default_rng(0)

    def commands(user, habit, positions):
        is_own = rng.random(len(positions)) < 0.8
        own, any_ = (
            habit * 12 + rng.integers(12, size=len(positions)),
            rng.integers(72, size=len(positions)),
        )
        names = [f"c{number}" for number in np.where(is_own, own, any_)]
        return pd.DataFrame({"user": f"u{user}", "position": positions, "command": names})

    train = pd.concat([commands(user, user, np.arange(3_000)) for user in range(6)])
    test = [commands(user, user, np.arange(3_000, 3_500)) for user in range(6)]
    test[2][200:300] = commands(2, 4, np.arange(3_200, 3_300)).to_numpy()
    cases = make("CWAE", time="position").fit(train).cases(pd.concat(test), window=100)
    assert cases.iloc[0, :4].tolist() == ["u2", 3_200, 3_300, 100]
    assert cases["start"].dtype == np.int64


def test_a_day_in_a_zone_runs_from_midnight_to_midnight():
    detector = timed("CADI").fit(in_zone(past(), "Europe/Berlin"))
    log = in_zone(burst(48, start=pd.Timestamp("2026-10-24 12:00"), seconds=48 * 3_600), "UTC")
    days = detector.cases(log, "1D").sort_values("start")
    assert days["start"].dt.strftime("%d %H:%M").tolist() == ["24 00:00", "25 00:00", "26 00:00"]
    assert days["n_rows"].tolist() == [10, 25, 13]
    assert days["end"][:-1].tolist() == days["start"][1:].tolist()
    assert (detector.cases(log, "30min")["n_rows"] == 1).all()


@pytest.mark.parametrize("day", ["2026-03-28", "2026-10-24"])
def test_windows_tile_time_when_clocks_change(day):
    detector = timed("CADI").fit(in_zone(past(), "Europe/Paris"))
    log = in_zone(burst(576, start=pd.Timestamp(day), seconds=48 * 3_600), "Europe/Paris")
    for window in ("10min", "90min", "2h", "150min", "1D"):
        cases = detector.cases(log, window).sort_values("start")
        assert cases["end"][:-1].tolist() == cases["start"][1:].tolist()
        inside = [log["time"].between(c.start, c.end, "left").sum() for c in cases.itertuples()]
        assert inside == cases["n_rows"].tolist()
    timeless = detector.cases(log[:3].assign(time=log["time"][:3].where([True, False, False])))
    assert timeless[timeless["start"].isna() & timeless["end"].isna()]["n_rows"].tolist() == [2]


def test_an_attack_on_many_users_is_one_case_of_its_entity():
    spray = burst(30, [f"u{number}" for number in range(30)], terminal=999)
    cases = trained().cases(pd.concat([later(), spray]), "10min", by="terminal")
    assert cases.loc[0, ["terminal", "n_rows"]].tolist() == [999, 30]
    with pytest.raises(ValueError, match="by: column 'time' is the time"):
        trained().cases(later(), by="time")


def test_no_rows_are_no_cases():
    assert trained().cases(later()[:0], "1h").shape == (0, 6)


def test_a_context_called_score_keeps_its_column():
    rename = {"user": "score"}
    detector = timed("CADI", context="score").fit(past().rename(columns=rename))
    assert detector.cases(with_burst().rename(columns=rename))["score (context)"][0] == "u7"


@pytest.mark.parametrize("window", [10, "10", "soon", "0s", "-1h", "0M", "1.5 months", np.nan, [1]])
def test_a_window_must_be_a_duration(window):
    with pytest.raises(ValueError, match="window must be a duration"):
        trained().cases(later(), window)


def test_cases_need_time():
    with pytest.raises(ValueError, match="time="):
        fitted("CWAE").cases(today(), "1h")


@pytest.mark.filterwarnings("ignore:Most values of column 'app'")
def test_a_case_names_a_quiet_thing_beside_a_loud_one():
    scan = burst(300, app="scanner", bytes=np.linspace(50, 60, 300))
    reason = trained().cases(pd.concat([scan, burst(1, bytes=4_000)]), "1h")["reason"][0]
    assert reason.startswith("301 events in 30 minutes")
    assert "bytes 4,000" in reason
