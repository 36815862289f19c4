likelihoods: [planck-lite, planck-lensing, desi-dr2-bao]
solver: camb
parameters:
  nnu: {uniform: [3.1, 4]}
  meffsterile: {uniform: [0, 1]}
plot: [H0, nnu, meffsterile, sigma8]
