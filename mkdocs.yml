site_name: cosmoflash
theme: readthedocs
nav:
  - Guides:
      - Quick start: index.md
      - dark-energy.md
      - own-likelihood.md
      - comparing.md
      - forecasts.md
      - lensing.md
      - new-physics.md
      - plug-ins.md
      - training.md
  - Reference:
      - models.md
      - accuracy.md
      - fitting.md
      - likelihoods.md
      - sampling.md
      - results.md
      - performance.md
      - formats.md
      - api.md
  - Development:
      - architecture.md
      - extending.md
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options: {docstring_style: numpy, show_root_heading: true, show_source: false, heading_level: 3}
