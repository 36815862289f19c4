likelihoods: [planck-lite, desi-dr2-bao]
solver: {name: camb, settings: {dark_energy_model: AxionEffectiveFluid, w_n: 0.5}}
parameters:
  fde_zc: {uniform: [0.001, 0.3]}
  zc: {log_uniform: [1000, 20000]}
  theta_i: {uniform: [0.1, 3.1]}
  thetastar: {uniform: [0.0103, 0.0105]}
derived_priors:
  H0: {normal: [73.04, 1.04]} # Riess et al. (2022, arXiv:2112.04510)
plot: [H0, fde_zc, zc, omch2, ns]
