"""Marginal MAP and ML estimation: items trait by trait, then correlations pair by pair."""
