"""Backends, which run a request's episodes in compiled code, in processes or on a cluster."""
