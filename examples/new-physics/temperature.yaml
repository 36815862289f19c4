# The CMB's temperature without FIRAS.
likelihoods: [planck-lite, desi-dr2-bao]
solver: camb
parameters:
  TCMB: {uniform: [2.5, 3]}
plot: [H0, TCMB, omegam]
