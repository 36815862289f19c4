# The running of the spectral index, from P-ACT with lensing and DESI DR1 BAO (Calabrese et al. 2025, arXiv:2503.14454).
likelihoods: [p-act, joint-lensing, desi-dr1-bao]
parameters:
  nrun: {uniform: [-0.2, 0.2]}
