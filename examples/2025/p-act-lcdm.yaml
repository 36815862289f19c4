# ΛCDM, from P-ACT with lensing and DESI DR1 BAO (Louis et al. 2025, arXiv:2503.14452).
likelihoods: [p-act, joint-lensing, desi-dr1-bao]
