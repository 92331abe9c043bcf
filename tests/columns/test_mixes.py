import pandas as pd
import pytest

from bayesope.columns.mixes import read_target_shares
from bayesope.problems import InputError

INTENTS = ("007", "billing", "returns")
ONE = {"forecast": [0.0, 0.75, 0.25]}
TWO = {"sale": [0.0, 0.75, 0.25], "quiet": [0.5, 0.5, 0.0]}


def read(source, folder=None):
    if isinstance(source, str):
        path = folder / ("shares.json" if source.startswith("{") else "shares.csv")
        path.write_text(source)
        source = path
    return {mix: shares.tolist() for mix, shares in read_target_shares(source, INTENTS).items()}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"returns": 0.25, "billing": 0.75}, ONE),
        (pd.Series({"returns": 0.25, "billing": 0.75}), ONE),
        ('{"returns": 0.25, "billing": 0.75}', ONE),
        ("intent,share\nReturns ,0.25\nbilling,0.75\n", ONE),
        ("Forecast\n\nIntent;Share\nreturns;25%\nbilling;0,75\n;\n", ONE),
        ("billing,returns\n0.75,0.25\n", ONE),
        ({"sale": {"billing": 0.75, "returns": 0.25}, "quiet": {"007": 0.5, "billing": 0.5}}, TWO),
        ("intent,sale,quiet\n007,0,.5\nbilling,.75,.5\nreturns,.25,0\n", TWO),
        ("mix,007,billing,returns\nsale,0,.75,.25\nquiet,.5,.5,0\n", TWO),
        (
            "mix,intent,share\nsale,billing,.75\nsale,returns,.25\nquiet,007,.5\nquiet,billing,.5",
            TWO,
        ),
        (pd.DataFrame({"intent": list(INTENTS)} | TWO), TWO),
        (pd.DataFrame(TWO, index=list(INTENTS)), TWO),
        (pd.DataFrame(TWO, index=list(INTENTS)).T, TWO),
    ],
)
def test_every_form(source, expected, tmp_path):
    assert list(read(source, tmp_path).items()) == list(expected.items())


def test_rounded_shares_are_scaled_to_one():
    assert read(dict.fromkeys(INTENTS, 0.33))["forecast"] == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"billing": 0.6, "returns": 0.3}, "sum to 0.9"),
        ({"sale": {"billing": 60, "returns": 40}}, "mix 'sale'.*sum to 100"),
        ({"billing": 0.5, "7": 0.5}, "Unknown intents.*'7'"),
        ({"billing": 1.5, "returns": -0.5}, "'returns'.*'-0.5'"),
        ({"billing": float("nan")}, "'billing'.*'nan'"),
        ("intent,share\nbilling,\nreturns,1\n", "'billing'.*empty"),
        ("intent,share\nbilling,.5\nbilling,.5\n", "'billing' is twice"),
        ("intent\nbilling\n", "no shares"),
        ("{broken", "not JSON"),
    ],
)
def test_a_bad_forecast(source, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(source, tmp_path)


def test_a_json_file_in_the_home_folder(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "mix.json").write_text('{"billing": 0.75, "returns": 0.25}')
    assert read_target_shares("~/mix.json", INTENTS)["forecast"].tolist() == ONE["forecast"]
