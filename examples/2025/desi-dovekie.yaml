# Evolving dark energy, from DESI DR2 BAO, the CMB and DES's supernovae (arXiv:2511.07517).
likelihoods: [desi-dr2-bao, planck-lite, planck-low-tt, planck-low-ee, joint-lensing, des-dovekie]
parameters:
  w: {uniform: [-3, 1]}
  wa: {uniform: [-3, 2]}
derived_priors:
  w+wa: {uniform: [-.inf, 0]}
plot: [w, wa, omegam, H0]
