site_name: Truchet
site_dir: build/site
strict: true
use_directory_urls: false # So that the site can be read from the disk.
exclude_docs: __pycache__/
hooks:
  - docs/hooks/reference.py
  - docs/hooks/links.py

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [style.css]
markdown_extensions:
  - codehilite: {guess_lang: false, noclasses: true}
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Start:
      - Overview: overview.md # README.md, which docs/hooks/links.py adds.
      - installing.md
      - tutorial.md
      - coming-from.md
  - The language:
      - Overview: language.md
      - language-kernels.md
      - language-control-flow.md
      - language-tensors.md
      - language-copies.md
      - language-tiles.md
      - language-mma.md
      - language-roles.md
      - language-rings.md
      - language-grids.md
      - language-synchronization.md
      - language-tile-layouts.md
      - language-tensor-memory.md
      - language-raw.md
      - language-typing.md
      - arithmetic.md
      - layouts.md
  - Running and tuning kernels:
      - calling.md
      - targets.md
      - profiling.md
      - timing-model.md
      - tuning.md
  - Checking kernels:
      - your-project.md
      - finding-a-race.md
      - reports.md
      - checking.md
      - testing.md
      - emulator.md
      - gpu-kit.md
      - gpu-kit-rates.md
  - Shipped kernels:
      - kernels.md
      - split-k.md
      - quantized.md
      - grouped.md
      - attention.md
      - attention-masks.md
      - serving.md
      - attention-decode.md
      - attention-backward.md
      - delta-net.md
      - delta-net-schedules.md
      - delta-net-split.md
      - delta-net-backward.md
      - delta-net-serving.md
      - indexer.md
      - mla.md
      - mla-training.md
      - pytorch.md
      - transformers.md
  - Reference:
      - glossary.md
      - python-api.md
      - command-line.md
      - c-api.md
      - dialect.md
      - passes.md
  - The project:
      - architecture.md
      - design-choices.md
      - figures.md
      - predictions.md
      - writing-docs.md
