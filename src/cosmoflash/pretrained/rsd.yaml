format: 1
model: rsd
base: matter
solver: {name: velocileptors-rsd, settings: {linear: matter}}
reference: # held-out runs start from CAMB, not from `matter`
  name: velocileptors-multipoles
  settings:
    linear: camb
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
  whole: {runs: 350, held_out: 100, fresh: 1, widen: 0}
  strong: {runs: 650, held_out: 40, fresh: 1, widen: 0, box: {logA: [2.8, 4.0], z: [0, 1.0]}}
  edges: {runs: 350, held_out: 30, fresh: 1, method: edges, widen: 0, box: {logA: [2.4, 4.0], z: [0, 1.2]}}
  standard: # flat w0waCDM with mnu
    runs: 120
    held_out: 100
    fresh: 1
    widen: 0
    weight: 1.5
    box: &standard
      {H0: [50, 100], mnu: [0, 0.5], w: [-2, 0.5], nnu: 3.044, omk: 0, nrun: 0, num_massive_neutrinos: 1}
  standard-strong: {runs: 300, widen: 0, weight: 1.5, box: {<<: *standard, logA: [2.6, 4.0], z: [0, 1.0]}}
  typical: # where the loops are large and f is what the cosmology gives
    runs: 350
    widen: 0
    weight: 2
    box: {omch2: [0.07, 0.19], ombh2: [0.017, 0.027], H0: [50, 90], mnu: [0, 0.3], w: [-1.5, -0.6], wa: [-0.5, 0.1],
          ns: [0.87, 1.05], nnu: [2.5, 3.6], omk: [-0.05, 0.05], nrun: [-0.015, 0.015], logA: [3.0, 4.0], z: [0, 1.2],
          f: [0.45, 1.05]}
  blue: # much power on small scales, for a given σ8
    runs: 250
    widen: 0
    box: {omch2: [0.16, 0.22], ns: [0.98, 1.1], mnu: [0, 0.5], nrun: [-0.02, 0.06], logA: [2.2, 4.0], f: [0.55, 1.1]}
  paper: # Table 1 of DeRose et al. (arXiv:2112.05889)
    runs: 130
    held_out: 60
    fresh: 1
    widen: 0
    weight: 3
    box: {<<: *standard, omch2: [0.08, 0.16], ombh2: [0.019, 0.024], H0: [55, 91], logA: [2, 4], mnu: 0.06, w: -1, wa: 0,
          ns: 0.967, z: [0, 2], f: [0.4, 1.0]}
network: {layers: [128, 128, 128], components: 77, robust: true, labels: 100000, teacher_rows: 3000, steps: 90000, batch: 1024}
target:
  paper: {P0: &paper {68: 2.0e-4, 95: 1.0e-3}, P2: *paper, P4: *paper}
  standard: {P0: &standard_error {68: 6.0e-4, 95: 3.0e-3}, P2: *standard_error, P4: *standard_error}
  whole: {P0: &whole {68: 1.0e-3, 95: 5.0e-3}, P2: *whole, P4: *whole}
