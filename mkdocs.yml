# `mkdocs build` writes the manual to build/site, and `mkdocs serve` shows it while you edit.
site_name: gpupca
site_dir: build/site
strict: true
# With these two, the pages open straight from the disk and load nothing from the network.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
extra_css: [site/style.css]
hooks: [docs/site/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # Arguments may share a line, as in "tol, seed: as for `eof`".
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            inherited_members: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            show_labels: false
            line_length: 80

nav:
  - Home: index.md
  - Tutorial:
      - tutorial.md
  - How to:
      - recipes.md
      - indices.md
      - steps.md
      - projection.md
      - figures.md
      - gaps.md
      - interpretation.md
      - relatives.md
      - tree-rings.md
      - hpc.md
      - clusters.md
      - gpu.md
      - bench.md
      - backend.md
      - moving.md
  - Explanations:
      - conventions.md
      - weights.md
      - dates.md
      - beyond-memory.md
      - performance.md
      - architecture.md
  - Reference:
      - api.md
      - input.md
      - format.md
      - timings.md
      # The hooks make the pages below, from the docstrings and from the files beside this one.
      - reference/fields.md
      - reference/eof.md
      - reference/analyses.md
      - reference/backends.md
      - reference/plot.md
      - reference/rings.md
      - reference/bench.md
      - reference/errors.md
      - CHANGELOG.md
      - CONTRIBUTING.md
