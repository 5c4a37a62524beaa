"""The kinds of test in priors.toml, as settings of the built-in generator."""

from pathlib import Path

from simstudy.irt import simulate

HERE = Path(__file__).parent
PAPER = {"traits": 3, "correlation": [0.6, 0.7, 0.8], "redraw_items": True}
TESTS = {
    "paper": PAPER,
    "varied": PAPER
    | {
        "slopes": {"distribution": "lognormal", "sd": 0.7},
        "locations": {"distribution": "uniform", "low": -3, "high": 3},
        "thresholds": {"distribution": "normal", "mean": [-2, -1, -0.5], "sd": 0.7},
    },
    # Table 1 of Wang and Wu (2016).
    "tattoo": {
        "items": "tattoo_items.csv",
        "covariance": [[1.65, 1.56, 0.30], [1.56, 2.32, 0.27], [0.30, 0.27, 0.35]],
    },
    # Invented banks, whose thresholds deepen with the distance from zero.
    "short": {"items": "banks/short.csv", "correlation": -0.4},
    "wide": {"items": "banks/wide.csv"},
    "roberts": {
        "items_per_trait": 20,
        "slopes": {"distribution": "uniform", "low": 0.5, "high": 2},
        "locations": "even",
        "thresholds": "roberts",
        "redraw_items": True,
    },
    "binary": {"items_per_trait": 20, "categories": 2, "redraw_items": True},
    "seven-point": {
        "items_per_trait": 10,
        "categories": 7,
        "threshold_trend": 0.4,
        "redraw_items": True,
    },
    # Calibrated under the paper's priors, so as not to flatter the default: by `gibbs`, or for
    # anxiety, whose chains divide under those priors, by `map`. The answers are those of De Jong
    # Gierveld and Van Tilburg (1999) in the R package mudfold, of de Ayala (2009) in MPsychoR, and
    # of the PROMIS anxiety bank in lordif.
    "loneliness": {"items": "banks/loneliness.csv"},
    "condom": {"items": "banks/condom.csv"},
    "anxiety": {"items": "banks/anxiety.csv"},
}


def answers(streams, *, test, persons):
    settings = dict(TESTS[test])
    if "items" in settings:
        settings["items"] = str(HERE / settings["items"])
    return simulate(streams, persons=persons, **settings)
