"""Likelihoods of galaxy clustering."""
