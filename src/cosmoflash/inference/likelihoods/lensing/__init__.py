"""Cosmic shear, galaxy–galaxy lensing and clustering in projection."""
