site_name: napari-classicseg
theme: readthedocs
nav:
  - index.md
  - Jobs: [workbench.md, nuclei.md, jobs.md, brain.md, outline.md, correct.md, learn.md, folder.md]
  - Guides: [docks.md, methods.md, migrating.md, files.md, recipes.md, command_line.md, large.md]
  - Look-up: [measurements.md, reference.md, limits.md, figures.md, architecture.md]
