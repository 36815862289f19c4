# DES Y1 3×2pt (DES 2018, arXiv:1708.01530). DES's priors are omegam from 0.1 to 0.9 and Ω_b from 0.03 to 0.07, which
# reach beyond the emulators' densities; the others are its own.
likelihoods: [des-y1]
parameters:
  omegam: {uniform: [0.15, 0.45]}
  ombh2: {uniform: [0.015, 0.03]}
  H0: {uniform: [55, 90]}
  As: {uniform: [0.5e-9, 5.0e-9]}
  ns: {uniform: [0.87, 1.07]}
  mnu: {uniform: [0.056, 0.93]}
  num_massive_neutrinos: 3
plot: [omegam, sigma8, S8, A_IA_src]
