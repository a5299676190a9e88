site_name: Pentad
site_dir: build/site
exclude_docs: examples/

theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.indexes, content.code.copy]

extra_css: [styles/tables.css]

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths:
            - packages/parallel-layers/src
            - packages/sparse-embedding/src
            - packages/trt-fx-converters/src
            - packages/ipu-losses/src
            - packages/metrics/src
          options:
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_source: false

nav:
  - Pentad:
      - index.md
      - benchmarks.md
      - hardware.md
      - compatibility.md
      - development.md
      - releasing.md
  - parallel-layers:
      - parallel-layers/index.md
      - parallel-layers/layers.md
      - parallel-layers/modes.md
      - parallel-layers/training.md
      - parallel-layers/existing-models.md
      - parallel-layers/fine-tuning.md
      - parallel-layers/planning.md
      - parallel-layers/reference.md
      - parallel-layers/limits.md
      - parallel-layers/comparison.md
      - Benchmarks: benchmarks/parallel-layers.md
      - parallel-layers/extending.md
  - sparse-embedding:
      - sparse-embedding/index.md
      - sparse-embedding/lookups.md
      - sparse-embedding/training.md
      - sparse-embedding/tiers.md
      - sparse-embedding/workers.md
      - sparse-embedding/saving.md
      - sparse-embedding/serving.md
      - sparse-embedding/torch.md
      - sparse-embedding/graph-mode.md
      - sparse-embedding/mxrec.md
      - sparse-embedding/reference.md
      - sparse-embedding/limits.md
      - sparse-embedding/comparison.md
      - Benchmarks: benchmarks/sparse-embedding.md
      - sparse-embedding/extending.md
  - trt-fx-converters:
      - trt-fx-converters/index.md
      - trt-fx-converters/converting.md
      - trt-fx-converters/precision.md
      - trt-fx-converters/engines.md
      - trt-fx-converters/generation.md
      - trt-fx-converters/compile.md
      - trt-fx-converters/operators.md
      - trt-fx-converters/reference.md
      - trt-fx-converters/limits.md
      - trt-fx-converters/comparison.md
      - Benchmarks: benchmarks/trt-fx-converters.md
      - trt-fx-converters/extending.md
  - ipu-losses:
      - ipu-losses/index.md
      - ipu-losses/guide.md
      - ipu-losses/language-models.md
      - ipu-losses/ipu.md
      - ipu-losses/reference.md
      - ipu-losses/limits.md
      - ipu-losses/comparison.md
      - Benchmarks: benchmarks/ipu-losses.md
      - ipu-losses/extending.md
  - metrics:
      - metrics/index.md
      - metrics/catalogue.md
      - metrics/guide.md
      - metrics/from-torchmetrics.md
      - metrics/reference.md
      - metrics/limits.md
      - metrics/comparison.md
      - Benchmarks: benchmarks/metrics.md
      - metrics/extending.md
