"""Connect Four as a `CompiledGame`: its rules, its Gymnasium env and a minimax player."""
