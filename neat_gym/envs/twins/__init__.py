"""The twins of Gymnasium's classic control envs, and the verification of any twin."""
