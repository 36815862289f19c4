# Cosmic shear of DES Y3 and KiDS-1000 (DES and KiDS 2023, arXiv:2305.17173). Their neutrinos have the normal hierarchy,
# and their S8 runs from 0.1 to 1.3.
likelihoods: [des-y3-kids1000]
parameters:
  omch2: {uniform: [0.051, 0.255]}
  ombh2: {uniform: [0.019, 0.026]}
  H0: {uniform: [64, 82]}
  S8: {uniform: [0.5, 1.0]}
  ns: {uniform: [0.84, 1.1]}
  mnu: {uniform: [0.055, 0.6]}
  num_massive_neutrinos: 3
plot: [omegam, sigma8, S8, A_IA_des, A_IA_kids]
