"""Creating, naming and copying the env that a user passes."""
