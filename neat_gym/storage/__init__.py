"""File formats: champions, checkpoints, recipes, histories, and the run directory that holds them.

`formats.py` lists each format with its migrations. The JSON files have their fields in `schemas/`.
A checkpoint has the fields of the dataclasses that it is read into. To add or rename a field or a
setting, write a function in `migrations/` that converts old files, and list it in `formats.py`.
"""
