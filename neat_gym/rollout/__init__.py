"""Running episodes: requests and results, step budgets, the runner and its backends."""
