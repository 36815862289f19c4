format: 1
model: heft
base: background-3nu
solver: {name: aemulus}
parameters:
  ombh2: [0.0173, 0.0272]
  omch2: [0.08, 0.16]
  H0: [52, 82]
  logA: [2.3978, 3.434] # As from 1.1e-9 to 3.1e-9
  ns: [0.93, 1.01]
  mnu: [0.01, 0.47] # above this, Aemulus-ν's networks are off by factors of several
  w: [-1.56, -0.44]
  z: [0, 2]
fixed: {wa: 0, nnu: 3.044}
design: # Aemulus-ν is quick, and its networks have ripples that take many runs to follow
  whole: {runs: 80000, held_out: 400, widen: 0, fresh: 2}
  edges: {runs: 20000, held_out: 100, method: edges, widen: 0, fresh: 2}
network: {steps: 70000, batch: 1024, robust: true}
heads:
  whole: {layers: [128, 128, 128, 128], components: 47}
  tables: {layers: [128, 128, 128], components: 54, steps: 60000}
target:
  whole: {gg: &whole {68: 5.0e-4, 95: 2.5e-3}, gm: *whole, mm: *whole}
