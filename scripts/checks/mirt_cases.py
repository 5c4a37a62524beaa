"""The simulated data sets on which `map` is compared with mirt."""

SEED = 72_000
ONE_TRAIT = {"persons": 1500, "traits": 1, "items_per_trait": 45, "correlation": None}
TWO_TRAITS = {"persons": 1500, "traits": 2, "items_per_trait": 8, "correlation": 0.7}
GROUPS = {"groups": {"a": {}, "b": {"mean": 0.5, "sd": 1.2}}}
# The model, the generator's settings, and the items studied for DIF.
SIMULATED = {
    **{model: (model, ONE_TRAIT, []) for model in ("rasch", "2pl", "graded", "gpcm")},
    "3pl": ("3pl", ONE_TRAIT | {"items_per_trait": 12, "slopes": 2, "locations": 0.5}, []),
    "hyperbolic-cosine": (
        "hyperbolic-cosine",
        ONE_TRAIT
        | {"items_per_trait": 8, "locations": {"rule": "even", "first": -1.2, "last": 1.2}},
        [],
    ),
    "2pl-two-traits": ("2pl", TWO_TRAITS, []),
    "graded-two-traits": ("graded", TWO_TRAITS | {"items_per_trait": 5}, []),
    "graded-groups": ("graded", ONE_TRAIT | GROUPS, []),
    "2pl-dif": ("2pl", ONE_TRAIT | GROUPS | {"dif": {"items": [2, 5], "location": 0.6}}, [2, 5, 7]),
}
