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
    runs: 480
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
    runs: 320
    held_out: 50
    seed: 2
    weight: 3
    box:
      {ombh2: [0.01985, 0.025], H0: [60, 80], mnu: 0.06, w: -1, wa: 0, nnu: 3.044,
       omk: 0, nrun: 0, YHe: null, num_massive_neutrinos: 1, Alens: 1, r: 0}
  standard: # flat w0waCDM with mnu and nnu
    runs: 1040
    held_out: 80
    seed: 1
    weight: 2
    box:
      &standard
      {H0: [50, 100], mnu: [0, 0.5], nnu: [2, 4.5], omk: 0, nrun: 0, YHe: null, num_massive_neutrinos: 1, Alens: 1, r: 0}
  standard-corners: {runs: 240, held_out: 30, method: corners, widen: 0, seed: 4, box: *standard}
  flat: {runs: 1600, seed: 5, box: {omk: 0, r: 0}}
  flat-corners: {runs: 400, method: corners, widen: 0, seed: 6, weight: 0.5, box: {omk: 0}}
  curved: {runs: 480, seed: 7, weight: 1.4, box: {r: 0}}
  corners: {runs: 32, held_out: 10, method: corners, widen: 0, seed: 8, weight: 0.5}
  whole: {runs: 40, held_out: 30, seed: 9}
  near-extended: # near the data, with every extension
    runs: 16
    held_out: 30
    seed: 10
    weight: 2
    where: &angle {thetastar: [0.01035, 0.01047]}
    box:
      &extended
      {ombh2: [0.0212, 0.0235], omch2: [0.10, 0.135], logA: [2.95, 3.15], ns: [0.92, 1.01], tau: [0.03, 0.085],
       w: [-1.4, -0.2], wa: [-3, 1]}
  near-curved: {runs: 360, seed: 11, weight: 2.5, where: *angle, box: {<<: *extended, r: 0}}
  near-flat: {runs: 640, seed: 12, weight: 2, where: *angle, box: {<<: *extended, omk: 0, r: 0}}
  near-tensors: {runs: 200, seed: 13, weight: 2, where: *angle, box: {<<: *extended, omk: 0}}
network:
  {layers: [112, 112, 112], components: 30, budget: 0.1, labels: 100000, teacher_rows: 8000, steps: 150000, batch: 1024}
heads:
  unlensed: {layers: [64, 64, 64], components: 20, labels: 0, steps: 40000, batch: 512}
  tensors: {layers: [32, 32], components: 12, labels: 0, steps: 20000, batch: 256}
target:
  near:
    {tt 30-5000: &near_high {99: 0.005}, te 30-5000: *near_high, ee 30-5000: *near_high,
     tt 2-29: &near_low {99: 0.05}, te 2-29: *near_low, ee 2-29: *near_low,
     bb 2-5000: {99: 0.03}, pp 2-5000: {99: 0.03}, tt 5001-10000: {99: 0.002}, ee 5001-10000: {99: 0.002}}
  lcdm:
    {tt 30-5000: &lcdm_high {99: 0.01}, te 30-5000: *lcdm_high, ee 30-5000: *lcdm_high,
     tt 2-29: &lcdm_low {99: 0.1}, te 2-29: *lcdm_low, ee 2-29: *lcdm_low,
     bb 2-5000: {99: 0.03}, pp 2-5000: {99: 0.03}, tt 5001-10000: {99: 0.004}, ee 5001-10000: {99: 0.004}}
  standard:
    {tt 30-5000: &standard_high {99: 0.025}, te 30-5000: *standard_high, ee 30-5000: *standard_high,
     tt 2-29: &standard_low {99: 0.15}, te 2-29: *standard_low, ee 2-29: *standard_low,
     bb 2-5000: {99: 0.1}, pp 2-5000: {99: 0.1}, tt 5001-10000: {99: 0.008}, ee 5001-10000: {99: 0.008}}
  near-extended:
    {tt 30-5000: &extended_high {99: 0.02}, te 30-5000: *extended_high, ee 30-5000: *extended_high,
     tt 2-29: &extended_low {99: 0.15}, te 2-29: *extended_low, ee 2-29: *extended_low,
     bb 2-5000: {99: 0.1}, pp 2-5000: {99: 0.1}, tt 5001-10000: {99: 0.004}, ee 5001-10000: {99: 0.004}}
  whole:
    {tt 30-5000: &whole_high {99: 0.05}, te 30-5000: *whole_high, ee 30-5000: *whole_high,
     tt 2-29: &whole_low {99: 0.3}, te 2-29: *whole_low, ee 2-29: *whole_low,
     bb 2-5000: {99: 0.2}, pp 2-5000: {99: 0.2}, tt 5001-10000: {99: 0.01}, ee 5001-10000: {99: 0.01},
     unlensed tt 2-3000: {95: 0.003}, unlensed ee 2-3000: {95: 0.003}}
