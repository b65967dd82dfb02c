site_name: jgraph
site_description: Sharded graph learning in JAX

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

exclude_docs: |
  *.py
  __pycache__/

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
      toc_depth: 3
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

nav:
  - index.md
  - tutorial.md
  - concepts.md
  - Data:
      - tables.md
      - databases.md
      - molecules.md
      - data.md
  - Tasks:
      - nodes.md
      - graphs.md
      - typed.md
      - links.md
      - transformers.md
      - pretraining.md
      - federated.md
      - predict.md
  - Your own model:
      - fit.md
      - library.md
      - your-code.md
      - coming-from.md
  - Large graphs:
      - layouts.md
      - sampling.md
      - scaling.md
      - lossy-halos.md
      - gpus.md
  - Background:
      - performance.md
      - architecture.md
      - reference.md
