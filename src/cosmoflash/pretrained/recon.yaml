format: 1
model: recon
base: matter
solver: {name: recon, settings: {linear: matter, smoothing: 15}}
reference: # held-out runs start from CAMB, not from `matter`
  name: recon-multipoles
  settings:
    linear: camb
    smoothing: 15
    fiducial: 0.31
    k: [0.001, 0.004, 0.012, 0.025, 0.045, 0.065, 0.085, 0.105, 0.125, 0.145, 0.165, 0.185, 0.21, 0.24, 0.27, 0.3]
parameters:
  ombh2: [0.015, 0.030]
  omch2: [0.06, 0.22]
  H0: [40, 100]
  logA: [1.6, 4.0]
  ns: [0.8, 1.1]
  mnu: [0, 1]
  w: [-3, 1]
  wa: [-3, 2]
  nnu: [1.5, 4.5]
  omk: [-0.2, 0.2]
  nrun: [-0.06, 0.06]
  num_massive_neutrinos: [1, 3]
  z: [0, 3]
  f: [0, 1.2]
w_plus_wa: 0
template:
  parameters:
    {ombh2: [0.015, 0.030], omch2: [0.06, 0.22], H0: [50, 100], logA: [1.6, 4.0], ns: [0.8, 1.1], mnu: [0, 0.5],
     w: [-2, 0.5], wa: [-3, 2], z: [0, 3], f: [0, 1.2]}
  fixed: {nnu: 3.044}
design:
  whole: {runs: 5000, held_out: 60, fresh: 1, widen: 0}
  strong: {runs: 7000, held_out: 30, fresh: 1, method: edges, widen: 0, box: {logA: [2.2, 4.0], z: [0, 1.5]}}
  standard: # flat w0waCDM with mnu
    runs: 4000
    held_out: 40
    fresh: 1
    widen: 0
    weight: 1.5
    box: &standard
      {H0: [50, 100], mnu: [0, 0.5], w: [-2, 0.5], nnu: 3.044, omk: 0, nrun: 0, num_massive_neutrinos: 1}
network: {layers: [64, 64], components: 45, steps: 80000, batch: 1024}
target:
  standard: {P0: &standard_error {68: 6.0e-4, 95: 3.0e-3}, P2: *standard_error, P4: *standard_error}
  whole: {P0: &whole {68: 1.0e-3, 95: 5.0e-3}, P2: *whole, P4: *whole}
