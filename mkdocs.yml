site_name: etsjax
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - Jobs: [guide.md, sales.md, load.md, pooling.md, hierarchies.md, nightly.md, differentiable.md]
  - Reference:
      - data.md
      - default.md
      - training.md
      - models.md
      - methods.md
      - transformations.md
      - explore.md
      - command-line.md
      - distributed.md
      - storage.md
      - api.md
      - core.md
      - migrating.md
  - About: [performance.md, accuracy.md, design.md]
