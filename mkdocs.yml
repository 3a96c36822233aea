site_name: grabtorch
site_description: Fast, differentiable GRAB (multi-scale LBP) features for PyTorch
# Pages keep their repository paths, and the API reference is generated.
hooks: [docs/mkdocs_hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, grabtorch]
use_directory_urls: false # the built site also opens from disk

nav:
  - Home: README.md
  - Manual:
      - docs/api.md
      - docs/training.md
      - docs/networks.md
      - docs/textures.md
      - docs/geometry.md
      - docs/commands.md
      - docs/configs.md
      - docs/files.md
      - docs/gpu.md
      - docs/migrating.md
  - Method and results:
      - docs/method.md
      - docs/results.md
      - docs/speed.md
      - checkpoints/README.md
  - API reference:
      - docs/reference.md
  - CONTRIBUTING.md
  - CHANGELOG.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # no request to a font server
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight: {default_lang: pycon}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_", "^__(call|getitem)__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_root_full_path: false
            show_root_heading: true
            show_source: false
