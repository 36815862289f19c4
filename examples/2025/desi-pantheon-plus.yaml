# Evolving dark energy, from DESI DR2 BAO, the CMB and Pantheon+ (arXiv:2503.14738).
likelihoods: [desi-dr2-bao, planck-lite, planck-low-tt, planck-low-ee, joint-lensing, pantheon-plus]
parameters:
  w: {uniform: [-3, 1]}
  wa: {uniform: [-3, 2]}
derived_priors:
  w+wa: {uniform: [-.inf, 0]}
plot: [w, wa, omegam, H0]
