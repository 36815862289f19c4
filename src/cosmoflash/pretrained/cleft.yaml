format: 1
model: cleft
base: matter
solver: {name: velocileptors-cleft, settings: {linear: matter}}
reference: # held-out runs start from CAMB, not from `matter`
  name: velocileptors-cleft
  settings:
    linear: camb
    k: [0.001, 0.004, 0.012, 0.03, 0.06, 0.09, 0.12, 0.15, 0.18, 0.22, 0.26, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6,
        0.7, 0.8, 0.9, 1.0]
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
w_plus_wa: 0
template:
  parameters:
    {ombh2: [0.015, 0.030], omch2: [0.06, 0.22], H0: [50, 100], logA: [1.6, 4.0], ns: [0.8, 1.1], mnu: [0, 0.5],
     w: [-2, 0.5], wa: [-3, 2], z: [0, 3]}
  fixed: {nnu: 3.044}
design:
  whole: {runs: 400, held_out: 100, fresh: 1, widen: 0}
  strong: {runs: 700, held_out: 40, fresh: 1, widen: 0, box: {logA: [2.8, 4.0], z: [0, 1.0]}}
  edges: {runs: 400, held_out: 30, fresh: 1, method: edges, widen: 0, box: {logA: [2.4, 4.0], z: [0, 1.2]}}
  standard: # flat w0waCDM with mnu
    runs: 150
    held_out: 60
    fresh: 1
    widen: 0
    weight: 1.5
    box: &standard
      {H0: [50, 100], mnu: [0, 0.5], w: [-2, 0.5], nnu: 3.044, omk: 0, nrun: 0, num_massive_neutrinos: 1}
  standard-strong: {runs: 230, widen: 0, weight: 1.5, box: {<<: *standard, logA: [2.6, 4.0], z: [0, 1.0]}}
  paper: # Table 1 of DeRose et al. (arXiv:2112.05889)
    runs: 100
    held_out: 50
    fresh: 1
    widen: 0
    weight: 3
    box: {<<: *standard, omch2: [0.08, 0.16], ombh2: [0.019, 0.024], H0: [55, 91], logA: [2, 4], mnu: 0.06, w: -1, wa: 0,
          ns: 0.967, z: [0, 2]}
network: {layers: [96, 96, 96], components: 61, robust: true, labels: 100000, steps: 70000, batch: 1024}
target:
  paper: {gg: &paper {68: 2.0e-4, 95: 1.0e-3}, gm: *paper, mm: *paper}
  standard: {gg: &standard_error {68: 6.0e-4, 95: 3.0e-3}, gm: *standard_error, mm: *standard_error}
  whole: {gg: &whole {68: 1.0e-3, 95: 5.0e-3}, gm: *whole, mm: *whole}
