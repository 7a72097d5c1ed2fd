"""Conversions from each version of a format to the next. `storage/formats.py` lists them in order.

A migration edits raw data in place: the dicts and lists that the file decodes to. It imports no
class of the package, since those change. Once it is released, its effect must not change.
"""
