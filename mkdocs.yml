site_name: cosmoflash
theme: readthedocs
nav:
  - Quick start: index.md
  - Models: models.md
  - Accuracy: accuracy.md
  - Fitting: fitting.md
  - Likelihoods: likelihoods.md
  - Cosmic shear and 3×2pt: lensing.md
  - New physics: new-physics.md
  - Sampling: sampling.md
  - Comparing and forecasting: comparing.md
  - Results: results.md
  - Training: training.md
  - Plug-ins: plug-ins.md
  - Performance: performance.md
  - Files and limits: formats.md
  - API: api.md
  - Architecture: architecture.md
  - extending.md
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options: {docstring_style: numpy, show_root_heading: true, show_source: false, heading_level: 3}
