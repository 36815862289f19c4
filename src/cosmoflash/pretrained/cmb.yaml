format: 1
model: cmb
solver:
  name: camb-cmb
  settings: {lmax: 13000, lens_potential_accuracy: 8, lens_output_margin: 3000, output_lmax: 10000, parts: true}
parameters:
  ombh2: [0.019, 0.025]
  omch2: [0.08, 0.20]
  H0: [40, 100]
  logA: [2.5, 3.5]
  ns: [0.88, 1.06]
  tau: [0.02, 0.12]
  mnu: [0, 1]
  w: [-2, 0.5]
  wa: [-3, 2]
  nnu: [1.5, 4.5]
  omk: [-0.1, 0.05]
  nrun: [-0.06, 0.06]
  YHe: [0.15, 0.35]
  num_massive_neutrinos: [1, 3]
  Alens: [0.5, 1.6]
  r: [0, 0.5]
template:
  solver:
    name: camb-cmb
    settings: {lmax: 13000, lens_potential_accuracy: 8, lens_output_margin: 3000, output_lmax: 10000}
  parameters:
    {ombh2: [0.019, 0.025], omch2: [0.08, 0.20], H0: [50, 100], logA: [2.5, 3.5], ns: [0.88, 1.06], tau: [0.02, 0.12],
     mnu: [0, 0.5], w: [-2, 0.5], wa: [-3, 2], nnu: [2, 4.5]}
design: # A curved run takes four times as long as a flat one, and twelve times with tensors.
  near: # near the data, with the extensions at their defaults
    runs: 600
    held_out: 60
    seed: 3
    widen: 0.15
    weight: 5
    box:
      &near
      {ombh2: [0.0215, 0.0232], omch2: [0.11, 0.13], H0: [61, 74], logA: [2.98, 3.12], ns: [0.94, 0.99],
       tau: [0.035, 0.08], nnu: [2.6, 3.5], mnu: [0, 0.25], w: [-1.1, -0.2], wa: [-2.6, 0.3],
       omk: 0, nrun: 0, YHe: null, num_massive_neutrinos: 1, Alens: 1, r: 0}
  lcdm: # the priors of Bonici, Bianchini & Ruiz-Zapatero (arXiv:2307.14339)
    runs: 400
    held_out: 50
    seed: 2
    weight: 3
    box:
      {ombh2: [0.01985, 0.025], H0: [60, 80], mnu: 0.06, w: -1, wa: 0, nnu: 3.044,
       omk: 0, nrun: 0, YHe: null, num_massive_neutrinos: 1, Alens: 1, r: 0}
  standard: # flat w0waCDM with mnu and nnu
    runs: 1300
    held_out: 80
    seed: 1
    weight: 2
    box:
      &standard
      {H0: [50, 100], mnu: [0, 0.5], nnu: [2, 4.5], omk: 0, nrun: 0, YHe: null, num_massive_neutrinos: 1, Alens: 1, r: 0}
  standard-corners: {runs: 300, held_out: 30, method: corners, widen: 0, seed: 4, box: *standard}
  flat: {runs: 2000, seed: 5, box: {omk: 0, r: 0}}
  flat-corners: {runs: 500, method: corners, widen: 0, seed: 6, weight: 0.5, box: {omk: 0}}
  curved: {runs: 600, seed: 7, box: {r: 0}}
  corners: {runs: 40, held_out: 10, method: corners, widen: 0, seed: 8, weight: 0.5}
  whole: {runs: 50, held_out: 30, seed: 9}
  near-extended: # near the data, with every extension
    runs: 20
    held_out: 30
    seed: 10
    weight: 2
    where: &angle {thetastar: [0.01035, 0.01047]}
    box:
      &extended
      {ombh2: [0.0212, 0.0235], omch2: [0.10, 0.135], logA: [2.95, 3.15], ns: [0.92, 1.01], tau: [0.03, 0.085],
       w: [-1.4, -0.2], wa: [-3, 1]}
  near-curved: {runs: 450, seed: 11, weight: 2, where: *angle, box: {<<: *extended, r: 0}}
  near-flat: {runs: 800, seed: 12, weight: 2, where: *angle, box: {<<: *extended, omk: 0, r: 0}}
  near-tensors: {runs: 250, seed: 13, weight: 2, where: *angle, box: {<<: *extended, omk: 0}}
network: {layers: [96, 96, 96], components: 30, budget: 0.1, labels: 0, steps: 150000, batch: 2048}
heads:
  unlensed: {layers: [64, 64, 64], components: 20, steps: 20000, batch: 1024}
  tensors: {layers: [32, 32], components: 12, steps: 10000, batch: 512}
