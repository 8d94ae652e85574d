"""The one step of every algorithm: start, ask and tell."""
