format: 1
model: matter
solver:
  name: camb-matter
  settings: {kmax: 50, lAccuracyBoost: 1.5, parts: true}
parameters:
  ombh2: [0.015, 0.030]
  omch2: [0.04, 0.30]
  H0: [40, 100]
  logA: [1, 5.5]
  ns: [0.8, 1.1]
  mnu: [0, 1]
  w: [-3, 1]
  wa: [-3, 2]
  nnu: [1.5, 4.5]
  omk: [-0.2, 0.2]
  nrun: [-0.06, 0.06]
  YHe: [0.15, 0.35]
  num_massive_neutrinos: [1, 3]
  HMCode_logT_AGN: [7.3, 8.3]
  z: [0, 6]
w_plus_wa: 0
fast:
  - {names: [z], count: 8}
template:
  solver:
    name: camb-matter
    settings: {kmax: 20, lAccuracyBoost: 1.5}
  parameters:
    {ombh2: [0.015, 0.030], omch2: [0.06, 0.22], H0: [50, 100], logA: [1.6, 4.0], ns: [0.8, 1.1], mnu: [0, 0.5],
     w: [-2, 0.5], wa: [-3, 2], z: [0, 3]}
  fixed: {nnu: 3.044}
  fast: [{names: [z], count: 10}, {names: [logA, ns], count: 4}]
design:
  whole: {runs: 3000, held_out: 150, fresh: 1, seed: 11, widen: 0.01, where: &shear {sigma8: [0.4, 1.4]}}
  late: {runs: 2000, held_out: 60, fresh: 1, seed: 15, widen: 0.01, where: *shear, box: {z: [0, 2]}}
  edges: {runs: 2000, held_out: 60, fresh: 1, method: edges, widen: 0.01, seed: 12, weight: 0.4}
  strong: {runs: 700, held_out: 40, fresh: 1, seed: 19, weight: 0.7, where: {sigma8: [1.4, 3]}, box: {z: [0, 1.2]}}
  flat: {runs: 1000, seed: 16, widen: 0.01, where: *shear, box: {omk: 0, YHe: null, z: [0, 4]}}
  standard: # flat w0waCDM with mnu
    runs: 2200
    held_out: 100
    fresh: 1
    seed: 17
    weight: 3
    box:
      {omch2: [0.06, 0.22], H0: [50, 100], logA: [1.6, 4.0], mnu: [0, 0.5], w: [-2, 0.5], z: [0, 3],
       nnu: 3.044, omk: 0, nrun: 0, YHe: null, num_massive_neutrinos: 1}
  near: # near the data, with every extension
    runs: 1000
    held_out: 50
    fresh: 1
    seed: 18
    weight: 3
    box:
      {omch2: [0.08, 0.16], ombh2: [0.019, 0.025], H0: [55, 85], logA: [2.5, 3.6], ns: [0.9, 1.02], mnu: [0, 0.4],
       w: [-1.5, -0.2], wa: [-3, 1], nnu: [2.4, 3.8], omk: [-0.05, 0.05], nrun: [-0.02, 0.02], YHe: [0.21, 0.28], z: [0, 3]}
  lcdm:
    runs: 700
    seed: 13
    weight: 8
    box:
      {omch2: [0.08, 0.16], ombh2: [0.019, 0.024], H0: [55, 91], logA: [2, 4], mnu: [0, 0.12], w: -1, wa: 0,
       ns: [0.9, 1.02], z: [0, 2.5], nnu: 3.044, omk: 0, nrun: 0, YHe: null, num_massive_neutrinos: 1}
  paper: # Table 1 of DeRose et al. (arXiv:2112.05889)
    held_out: 50
    fresh: 1
    seed: 14
    box:
      {omch2: [0.08, 0.16], ombh2: [0.019, 0.024], H0: [55, 91], logA: [2, 4], mnu: 0.06, w: -1, wa: 0, ns: 0.967,
       z: [0, 2], nnu: 3.044, omk: 0, nrun: 0, YHe: null, num_massive_neutrinos: 1}
network: {steps: 40000, batch: 1024, robust: true, labels: 0}
heads:
  linear: {layers: [96, 96, 96], components: 63, budget: 0.02, steps: 140000}
  halofit: {layers: [96, 96, 96], components: 48, steps: 60000}
  hmcode: {layers: [96, 96, 96], components: 64, budget: 0.03, steps: 110000}
  feedback: {layers: [96, 96, 96], components: 31, steps: 100000}
target:
  paper:
    linear: &linear {68: 2.0e-4, 95: 6.0e-4}
    linear_cb: *linear
    halofit: &non_linear {68: 3.0e-4, 95: 1.0e-3}
    hmcode: *non_linear
  whole: &whole
    linear: &wide_linear {68: 3.0e-4, 95: 1.5e-3}
    linear_cb: *wide_linear
    halofit: &wide_non_linear {68: 6.0e-4, 95: 3.0e-3}
    hmcode: *wide_non_linear
    feedback: *wide_non_linear
  late: *whole
  standard: *whole
  near: *whole
