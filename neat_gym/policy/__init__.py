"""Spaces, observation encoding, action decoding, and the actors that run networks in an env."""
