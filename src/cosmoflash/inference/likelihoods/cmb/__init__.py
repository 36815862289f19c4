"""Likelihoods of CMB spectra and lensing."""
