site_name: feynkac
site_dir: build/site
use_directory_urls: false  # so that the pages open from disk

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from elsewhere
  navigation_depth: 2
extra_css: [theme/tables.css]

hooks: [docs/theme/reference.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: { noclasses: true, guess_lang: false }
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { warnings: false }  # one entry may describe several arguments
            docstring_section_style: list
            filters: ["!^_", "!^(approximation|network|of|audit)$"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_attribute_values: false
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - Which method to choose: choosing.md
      - Error bars and certificates: accuracy.md
      - Moving from DeepBSDE: deepbsde.md
  - Subjects:
      - PDEs and BSDEs: pde.md
      - The default PDE method: method.md
      - Named methods and nonlinear PDEs: methods.md
      - Early exercise: exercise.md
      - Certificates for PDEs: certificates.md
      - Control: control.md
      - Games: games.md
      - Coupled FBSDEs: fbsde.md
      - Markets: markets.md
      - Learning parameters: learning.md
      - Portfolios: portfolios.md
  - Daily work:
      - Saving and resuming: saving.md
      - Plots and reports: reports.md
      - Sweeps: sweeps.md
      - Devices: devices.md
  - Reference:
      - Problem files: problem-files.md
      - Command line: command-line.md
      - Python API: api.md
      - Catalogue: catalogue.md
      - Architecture: architecture.md
  - Benchmarks:
      - PDEs: benchmarks.md
      - Named methods: method-benchmarks.md
      - Exercise and bounds: bounds-benchmarks.md
      - Control and games: control-benchmarks.md
      - Coupled FBSDEs: fbsde-benchmarks.md
      - Markets: market-benchmarks.md
      - Learning: learning-benchmarks.md
      - Daily work: workflow-benchmarks.md
