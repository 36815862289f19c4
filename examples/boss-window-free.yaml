# BOSS DR12 window-free multipoles (Philcox 2021, arXiv:2012.09389), in the prior basis of DESI DR1.
likelihoods:
  - full-shape:
      covariance: data:boss_windowfree/boss_windowfree.npz:cov_ngc_z1
      mocks: 2048
      samples:
        - {name: ngc_z1, data: "data:boss_windowfree/pk_boss_ngc_z1_fkp.txt", z: 0.38, fiducial: 0.31,
           ells: [0, 2, 4], range: [0.01, 0.20], bin_width: 0.005, basis: desi, shot_noise: 3500}
  - full-shape:
      covariance: data:boss_windowfree/boss_windowfree.npz:cov_sgc_z1
      mocks: 2048
      samples:
        - {name: sgc_z1, data: "data:boss_windowfree/pk_boss_sgc_z1_fkp.txt", z: 0.38, fiducial: 0.31,
           ells: [0, 2, 4], range: [0.01, 0.20], bin_width: 0.005, basis: desi, shot_noise: 3500}
  - full-shape:
      covariance: data:boss_windowfree/boss_windowfree.npz:cov_ngc_z3
      mocks: 2048
      samples:
        - {name: ngc_z3, data: "data:boss_windowfree/pk_boss_ngc_z3_fkp.txt", z: 0.61, fiducial: 0.31,
           ells: [0, 2, 4], range: [0.01, 0.20], bin_width: 0.005, basis: desi, shot_noise: 5000}
  - full-shape:
      covariance: data:boss_windowfree/boss_windowfree.npz:cov_sgc_z3
      mocks: 2048
      samples:
        - {name: sgc_z3, data: "data:boss_windowfree/pk_boss_sgc_z3_fkp.txt", z: 0.61, fiducial: 0.31,
           ells: [0, 2, 4], range: [0.01, 0.20], bin_width: 0.005, basis: desi, shot_noise: 5000}
parameters:
  H0: {uniform: [60, 80]}
  omch2: {uniform: [0.08, 0.18]}
  logA: {uniform: [1.61, 3.7]}
  ombh2: {normal: [0.02268, 0.00038]}
  ns: 0.9649
plot: [omegam, H0, sigma8]
