"""The interactive page of a run, the page of a match, and the loopback server for both."""
