"""The gradient learner of self-play, which trains a `ValueNetwork` on the moves of its matches."""
