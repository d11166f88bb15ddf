"""The analyses that users call, each a short function over the engine."""
