# The electron's mass before z = 50, over today's. This needs classy.
likelihoods: [planck-lite, desi-dr2-bao]
solver: {name: class, settings: {varying_fundamental_constants: instantaneous}}
parameters:
  varying_me: {uniform: [0.95, 1.08]}
plot: [H0, varying_me, omegam]
