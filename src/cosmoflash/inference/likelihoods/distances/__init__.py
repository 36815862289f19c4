"""Likelihoods of distances."""
