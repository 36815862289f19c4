format: 1
model: background
solver:
  name: camb-background
  settings: {kmax: 2, lAccuracyBoost: 1.5}
parameters:
  ombh2: [0.015, 0.030]
  omch2: [0.04, 0.30]
  H0: [40, 100]
  logA: [1, 5.5]
  ns: [0.8, 1.1]
  tau: [0.02, 0.12]
  mnu: [0, 1]
  w: [-3, 1]
  wa: [-3, 2]
  nnu: [1.5, 4.5]
  omk: [-0.3, 0.3]
  nrun: [-0.06, 0.06]
  YHe: [0.15, 0.35]
  num_massive_neutrinos: [1, 3]
  z: [0, 6]
w_plus_wa: 0
fast:
  - {names: [z], count: 6}
template:
  parameters:
    {ombh2: [0.015, 0.030], omch2: [0.06, 0.22], H0: [50, 100], logA: [1.6, 4.0], ns: [0.8, 1.1], tau: [0.02, 0.12],
     mnu: [0, 0.5], w: [-2, 0.5], wa: [-3, 2], nnu: [2, 4.5], z: [0, 3]}
  fast: [{names: [z], count: 10}, {names: [logA, ns], count: 4}]
design:
  whole: {runs: 2500, held_out: 300, fresh: 1, seed: 21}
  late: {runs: 3000, held_out: 100, fresh: 1, method: edges, widen: 0.02, seed: 22, box: {z: [0, 1.2]}}
  edges: {runs: 1500, held_out: 100, fresh: 1, method: edges, widen: 0.02, seed: 24}
  lingering: # dark energy that still matters at recombination
    runs: 1800
    held_out: 100
    fresh: 1
    seed: 23
    box: {w: [-1.2, 1], wa: [-1.6, 1.2], z: [0, 4]}
  sparse: # little matter, so that dark energy and neutrinos count the most
    runs: 1600
    method: edges
    widen: 0.01
    seed: 26
    weight: 1.5
    box: {omch2: [0.04, 0.12], H0: [60, 100], w: [-0.6, 1], wa: [-3, 0.5], z: [0, 2.5]}
  early: {runs: 1300, method: edges, widen: 0.01, seed: 27, box: {w: [-2.2, -0.2], wa: [0.2, 2], z: [0, 3]}}
  flat:
    runs: 1200
    held_out: 150
    fresh: 1
    seed: 25
    weight: 2
    box: {omch2: [0.06, 0.22], H0: [50, 100], mnu: [0, 0.5], w: [-2, 0.5], nnu: [2, 4.5], omk: 0, nrun: 0, YHe: null,
          num_massive_neutrinos: 1, z: [0, 3]}
network: {steps: 40000, batch: 1024, labels: 0}
heads:
  early: {layers: [32, 32], steps: 150000}
  damping: {layers: [24], steps: 60000}
  reionization: {layers: [40, 40], steps: 30000}
  growth: {layers: [64, 64, 64], steps: 300000}
target:
  whole: &worst
    hubble: {100: 1.0e-4}
    comoving_distance: {100: 1.0e-4}
    transverse_distance: {100: 1.0e-4}
    rdrag: {100: 1.0e-4}
    thetastar: {100: 5.0e-5}
    cosmomc_theta: {100: 5.0e-5}
    sigma8_z: {100: 1.0e-3}
    fsigma8: {100: 1.0e-3}
    growth_rate: {100: 1.0e-3}
  late: *worst
  edges: *worst
  lingering: *worst
  flat: *worst
