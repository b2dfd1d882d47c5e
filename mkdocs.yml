site_name: avfeed
strict: true
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.indexes]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - mkdocs-click
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            filters: ["!^_", "^__(call|getitem|iter|len)__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
