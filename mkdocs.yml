site_name: jaxbandit
site_description: A batched, differentiable and certified solver for bandit identification
strict: true
theme:
  name: readthedocs
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - tables
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: google
            docstring_options:
              # The fields of a Node become its arguments only when the class is created.
              warn_unknown_params: false
              warn_missing_types: false
            docstring_section_style: list
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            members_order: source
            heading_level: 3
nav:
  - Start: index.md
  - Guide:
      - experiments.md
      - oracle.md
      - problems.md
      - lower-bounds.md
      - simulation.md
      - fixed-confidence.md
      - real-rewards.md
      - rare-errors.md
      - adaptive-errors.md
      - error-paths.md
      - batched-rules.md
      - minimax.md
      - sweeps.md
      - plots.md
      - command-line.md
      - extending.md
  - Results:
      - what-is-known.md
      - least-sum.md
      - rank-shares.md
      - upper-bounds.md
      - comparison.md
  - Reference:
      - advice.md
      - certificates.md
      - formats.md
      - theorems.md
      - benchmarks.md
      - gpu.md
      - api.md
  - Contributing: architecture.md
