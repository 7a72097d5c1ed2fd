"""Reading the networks that neat-python exports."""
