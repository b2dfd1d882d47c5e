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

nav:
  - README.md
  - quickstart.md
  - install.md
  - Cookbook:
      - cookbook/README.md
      - cookbook/asr.md
      - cookbook/whisper.md
      - cookbook/wav2vec2.md
      - cookbook/hubert.md
      - cookbook/speech-enhancement.md
      - cookbook/vocoder.md
      - cookbook/codec-tts.md
      - cookbook/audio-classification.md
      - cookbook/multilingual.md
      - cookbook/long-recordings.md
      - cookbook/sequence-packing.md
      - cookbook/action-recognition.md
      - cookbook/text-to-video.md
      - cookbook/video-llm.md
      - cookbook/video-prediction.md
      - cookbook/audio-visual.md
      - cookbook/lip-reading.md
      - cookbook/lip-sync.md
      - cookbook/robot-episodes.md
      - cookbook/custom-sampling.md
      - cookbook/from-lhotse.md
      - cookbook/from-decord-torchcodec.md
      - examples/README.md
  - Describing a job:
      - sample.md
      - transforms.md
      - video.md
      - speech.md
      - own-recipe.md
  - Built-in recipes:
      - recipes.md
      - recipes/audio-text.md
      - recipes/clips.md
      - recipes/codec-tts.md
      - recipes/frames.md
      - recipes/lipsync.md
      - recipes/waveform.md
  - Loading:
      - loader.md
      - batching.md
      - distributed.md
  - Data:
      - sources.md
      - corpora.md
      - catalog.md
      - media-video.md
      - media-audio.md
      - packing.md
      - storage.md
      - cache.md
  - Command line:
      - commands.md
      - checking.md
      - preview.md
  - Migration:
      - migration/README.md
      - migration/latentsync.md
      - migration/stylegan-v.md
      - migration/amphion.md
      - migration/fairseq.md
      - migration/salmonn.md
  - API reference:
      - reference/README.md
      - reference/loader.md
      - reference/sample.md
      - reference/outputs.md
      - reference/transforms.md
      - reference/recipes.md
      - reference/catalog.md
      - reference/media.md
      - reference/tools.md
      - reference/errors.md
      - reference/integrations.md
      - reference/compat.md
      - reference/commands.md
  - speed.md
  - limits.md
  - Contributing:
      - architecture.md
      - benchmarks/README.md
      - benchmarks/results/workloads.md
      - benchmarks/results/video.md
      - benchmarks/results/scale.md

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
