site_name: spikewise
site_description: Fast spiking transformers, from raw brain MRI to a cross-validated report.
use_directory_urls: false  # so that site/index.html opens without a server

theme:
  name: material
  font: false  # else every page asks Google for fonts
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Running a study:
      - Data: data.md
      - Scans: scans.md
      - Studies: study.md
      - The report: report.md
      - Trust: trust.md
      - Brain maps: maps.md
      - GPUs: gpu.md
      - Clusters: clusters.md
  - Using a model:
      - The model file: model-file.md
      - Export: export.md
      - From Python: python.md
      - Probes: probes.md
  - The method:
      - Models: models.md
      - Theory: theory.md
      - Results: results.md
      - Benchmarks: benchmarks.md
  - Reference:
      - Commands: commands.md
      - Settings: settings.md
      - Training: training.md
      - API: api.md
  - Development:
      - Architecture: architecture.md
      - Extending: extending.md
      - Contributing: CONTRIBUTING.md
      - Changelog: CHANGELOG.md

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md, src]
