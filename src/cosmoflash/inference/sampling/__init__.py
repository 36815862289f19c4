"""Markov chains and Pathfinder, and the coordinates and approximations that make them fast."""
