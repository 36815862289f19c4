# The mean of 25 AbacusSummit LRG boxes, with the errors of one box (Maus et al. 2024, arXiv:2404.07272).
# The truth is H0 = 67.36, omegam = 0.3152, logA = 3.0364.
likelihoods:
  - full-shape:
      covariance: data:abacus_desi/abacus_cubic_LRG_covariance_V25.txt.gz
      covariance_scale: 25
      mocks: 1000
      samples:
        - name: lrg
          data: data:abacus_desi/abacus_cubic_LRG_mean_ell02_data.txt
          z: 0.8
          fiducial: {H0: 67.36, ombh2: 0.02237, omch2: 0.12}
          range: [0.02, 0.18]
          bin_width: 0.005
          basis: desi
          shot_noise: 2000
parameters:
  ombh2: 0.02237
  ns: 0.9649
plot: [H0, omegam, logA]
