"""Working with a user's env, and the envs and compiled twins that come with the package."""
