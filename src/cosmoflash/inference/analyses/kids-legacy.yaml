# Cosmic shear of KiDS-Legacy (Wright et al. 2025, arXiv:2503.19441), with its own priors.
likelihoods: [kids-legacy]
parameters:
  omch2: {uniform: [0.051, 0.255]}
  ombh2: {uniform: [0.019, 0.026]}
  H0: {uniform: [64, 82]}
  S8: {uniform: [0.5, 1.0]}
  ns: {uniform: [0.84, 1.1]}
plot: [omegam, sigma8, S8, HMCode_logT_AGN]
