# ACT DR6 with Planck at low ℓ, in ΛCDM (Louis et al. 2025, arXiv:2503.14452).
likelihoods: [p-act]
