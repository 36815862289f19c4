# The PT Challenge at z = 0.61, set up as in section 4.1 of DeRose et al. (2022, arXiv:2112.05889).
# Its cosmology is blind, so the summary and the triangle plot are shifted to zero mean. Keep the chains private.
likelihoods:
  - full-shape:
      covariance: pt_challenge_covariance.npy # see README.md
      samples:
        - name: cmass
          data: pt_challenge_mean.txt
          z: 0.61
          fiducial: 0.3
          ells: [0, 2, 4]
          range: [0, 0.12]
          priors:
            b1: {uniform: [0, 3]}
            b2: {uniform: [-5, 5]}
            bs: {uniform: [-20, 20]}
            alpha0: {uniform: [-200, 200]}
            alpha2: {uniform: [-200, 200]}
            sn0: {uniform: [-2.0e4, 2.0e4]}
            sn2: {uniform: [-1.0e5, 1.0e5]}
parameters:
  omegam: {uniform: [0.2, 0.4]}
  H0: {uniform: [60, 80]} # the paper starts at 50, where fb takes ombh2 out of the emulators' range
  logA: {uniform: [1.61, 3.91]}
  fb: 0.1571
  ns: 0.967
  mnu: 0
plot: [omegam, logA] # the edge of H0's prior would give its mean away
blind: true
