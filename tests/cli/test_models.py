import pytest

import etsjax
from etsjax import ETS, Deseasonalised, HoltWinters, MovingAverage, Naive
from etsjax.cli._models import methods, parse_model, parse_models

SPELLINGS = {
    "Auto": ETS("auto"),
    "madm": ETS("MAdM"),
    "ETS(M,Ad,M)": ETS("MAdM"),
    "AAN(alpha=0.5, beta=(0, 0.1))": ETS("AAN", alpha=0.5, beta=(0, 0.1)),
    "ETS('ZZN', criterion=bic)": ETS("ZZN", criterion="bic"),
    "seasonal-naive": etsjax.SeasonalNaive(),
    "moving_average(2, weights=[1, 3])": MovingAverage(2, weights=[1, 3]),
    "regression(season=false)": etsjax.Regression(season=False),
    "deseasonalised(naive, kind=multiplicative)": Deseasonalised(Naive(), kind="multiplicative"),
    "Deseasonalised(method=ANN(alpha=0.2))": Deseasonalised(ETS("ANN", alpha=0.2)),
    "holt-winters(trend=damped, beta-star=0.1, start={slope: -1})": HoltWinters(
        trend="damped", beta_star=0.1, start={"slope": -1}
    ),
}


@pytest.mark.parametrize(("text", "method"), SPELLINGS.items(), ids=list(SPELLINGS))
def test_spellings(text, method):
    assert parse_model(text) == method


def test_a_new_public_method_is_found(monkeypatch):
    class Theta(Naive):
        pass

    monkeypatch.setattr(etsjax, "Theta", Theta, raising=False)
    monkeypatch.setattr(etsjax, "__all__", [*etsjax.__all__, "Theta"])
    assert type(parse_model("theta")) is Theta
    assert not {"fit", "forecast"} & methods().keys()


def test_names_of_models_side_by_side():
    models = parse_models(["ANN", "AAN(alpha=0.5)", "naive", "three=moving-average(k=3)"])
    assert list(models) == ["ANN", "AAN(alpha=0.5)", "Naive", "three"]
    with pytest.raises(ValueError, match="two models are named 'A'"):
        parse_models(["a=naive", "A=mean"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arima", "unknown model 'arima'.*SeasonalNaive"),
        ("moving-average", "MovingAverage takes k, weights: missing"),
        ("naive(3)", "Naive takes no options"),
        ("mean,naive", "once for each model"),
        ("MovingAverage(1 + 2)", "cannot read"),
        ("MovingAverage(len('abc'))", "cannot read"),
        ("etsjax.Naive()", "cannot read"),
        ("Naive(**{})", "cannot read"),
        ("(" * 500, "cannot read"),
    ],
    ids=lambda text: text[:25],
)
def test_what_is_not_a_model_is_refused_and_never_run(text, message):
    with pytest.raises(ValueError, match=message):
        parse_model(text)
