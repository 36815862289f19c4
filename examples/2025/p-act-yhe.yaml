# The primordial helium, from P-ACT with lensing and DESI DR1 BAO (Calabrese et al. 2025, arXiv:2503.14454).
likelihoods: [p-act, joint-lensing, desi-dr1-bao]
parameters:
  YHe: {uniform: [0.1, 0.5]}
