"""The fields of the JSON files, which are public and so are declared apart from the live classes.

Every field is required, and no other field is allowed.
"""
