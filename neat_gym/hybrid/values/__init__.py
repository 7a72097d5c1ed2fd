"""A network of move values, trained by TD(lambda) on the matches of `games/learning/`."""
