site_name: jaxcl
site_description: Continual learning in JAX, with risk certificates
site_dir: build/site
strict: true
exclude_docs: |
  /site/*.py
  __pycache__/
not_in_nav: /examples/*
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
watch: [jaxcl, examples, README.md, CONTRIBUTING.md]

theme:
  name: material
  font: false # so that the site asks nothing of other hosts
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Switch to dark }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Switch to light }
extra_css: [site/style.css]

hooks:
  - docs/site/outside_files.py
  - docs/site/reference.py
  - docs/site/formulas.py

plugins:
  - search:
      separator: '[\s\-,:!=\[\]()"`/]+|\.(?!\d)'
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/site/docstrings.py]
            show_root_heading: true
            show_root_full_path: false
            show_symbol_type_heading: true
            show_if_no_docstring: true
            show_source: false
            show_labels: false
            show_bases: false
            show_attribute_values: false
            separate_signature: true
            show_signature_annotations: true
            line_length: 80
            merge_init_into_class: true
            inherited_members: true
            docstring_section_style: list
            # Docstrings explain only the arguments that need it.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }

markdown_extensions:
  - pymdownx.arithmatex: { generic: true, inline_syntax: [dollar], block_syntax: [dollar] }
  - pymdownx.highlight:
      extend_pygments_lang: [{ name: console, lang: sh }] # these blocks have no prompt
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The same anchors as a repository's viewer makes.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

nav:
  - Start:
      - Home: index.md
      - Overview: overview.md
      - getting-started.md
      - examples.md
      - alternatives.md
  - JAX:
      - transformations.md
      - optimisation.md
      - your-model.md
      - extending.md
      - gpus.md
  - Experiments:
      - experiments.md
      - protocols.md
      - methods.md
      - comparing.md
      - plasticity.md
      - data.md
      - models.md
      - encoders.md
      - language-models.md
  - Deployed models:
      - audits.md
      - your-data.md
      - ledgers.md
      - tables.md
  - Theory:
      - theorems.md
      - audit-theory.md
      - oracle.md
      - paper.md
  - Measurements:
      - results.md
      - performance.md
  - Reference:
      - api.md
      - reference/commands.md
      - Python:
          - reference/jaxcl.md
          - reference/jaxcl.bounds.md
          - reference/jaxcl.daily.md
          - reference/jaxcl.data.md
          - reference/jaxcl.engine.md
          - reference/jaxcl.learners.md
          - reference/jaxcl.learners.parts.md
          - reference/jaxcl.losses.md
          - reference/jaxcl.models.md
          - reference/jaxcl.oracle.md
          - reference/jaxcl.streams.md
          - reference/jaxcl.types.md
          - reference/returned.md
      - format.md
      - CHANGELOG.md
      - CONTRIBUTING.md
