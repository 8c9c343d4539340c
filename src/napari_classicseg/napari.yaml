name: napari-classicseg
display_name: ClassicSeg
categories: [Segmentation, Measurement, IO]
contributions:
  commands:
    - id: napari-classicseg.workbench
      title: Workbench
      python_name: napari_classicseg.gui.docks.workbench:WorkbenchDock
    - id: napari-classicseg.threshold
      title: Threshold
      python_name: napari_classicseg.gui.docks.families:ThresholdDock
    - id: napari-classicseg.edges
      title: Edges
      python_name: napari_classicseg.gui.docks.families:EdgesDock
    - id: napari-classicseg.region_growing
      title: Region growing
      python_name: napari_classicseg.gui.docks.families:RegionGrowingDock
    - id: napari-classicseg.superpixels
      title: Superpixels
      python_name: napari_classicseg.gui.docks.families:SuperpixelsDock
    - id: napari-classicseg.clustering
      title: Clustering
      python_name: napari_classicseg.gui.docks.families:ClusteringDock
    - id: napari-classicseg.graph_cuts
      title: Graph cuts
      python_name: napari_classicseg.gui.docks.families:GraphCutsDock
    - id: napari-classicseg.brain_tissues
      title: Brain tissues
      python_name: napari_classicseg.gui.docks.families:BrainDock
    - id: napari-classicseg.objects
      title: Objects
      python_name: napari_classicseg.gui.docks.families:ObjectsDock
    - id: napari-classicseg.learn
      title: Learn
      python_name: napari_classicseg.gui.docks.families:LearnDock
    - id: napari-classicseg.edit
      title: Edit
      python_name: napari_classicseg.gui.docks.edit:EditDock
    - id: napari-classicseg.try_all
      title: Try all
      python_name: napari_classicseg.gui.docks.try_all:TryAllDock
    - id: napari-classicseg.measure
      title: Measure
      python_name: napari_classicseg.gui.docks.measure:MeasureDock
    - id: napari-classicseg.batch
      title: Batch
      python_name: napari_classicseg.gui.docks.batch:BatchDock
    - id: napari-classicseg.sample_brain
      title: Brain (MNI T1)
      python_name: napari_classicseg.gui.layers.samples:load_brain
    - id: napari-classicseg.sample_nuclei
      title: Touching nuclei (3-D)
      python_name: napari_classicseg.gui.layers.samples:load_nuclei
    - id: napari-classicseg.sample_cells
      title: Cells (three channels)
      python_name: napari_classicseg.gui.layers.samples:load_cells
    - id: napari-classicseg.sample_vessels
      title: Vessels
      python_name: napari_classicseg.gui.layers.samples:load_vessels
    - id: napari-classicseg.sample_movie
      title: Dividing cells (movie)
      python_name: napari_classicseg.gui.layers.samples:load_movie
    - id: napari-classicseg.sample_tissue
      title: Stained tissue (color)
      python_name: napari_classicseg.gui.layers.samples:load_tissue
    - id: napari-classicseg.sample_textures
      title: Textures
      python_name: napari_classicseg.gui.layers.samples:load_textures
    - id: napari-classicseg.sample_page
      title: Page (uneven light)
      python_name: napari_classicseg.gui.layers.samples:load_page
    - id: napari-classicseg.sample_coins
      title: Coins
      python_name: napari_classicseg.gui.layers.samples:load_coins
    - id: napari-classicseg.read
      title: Read with spacing
      python_name: napari_classicseg.gui.layers.reader:get_reader
    - id: napari-classicseg.open
      title: Open with spacing…
      python_name: napari_classicseg.gui.layers.reader:open_with_spacing
    - id: napari-classicseg.open_folder
      title: Open DICOM or OME-Zarr folder…
      python_name: napari_classicseg.gui.layers.reader:open_directory_with_spacing
    - id: napari-classicseg.surface
      title: Surface of the selected labels
      python_name: napari_classicseg.gui.layers.surfaces:add_surfaces
    - id: napari-classicseg.write
      title: Save with spacing
      python_name: napari_classicseg.gui.layers.writer:write_layers
  widgets:
    - {command: napari-classicseg.workbench, display_name: Workbench, tabify: true}
    - {command: napari-classicseg.threshold, display_name: Threshold, tabify: true}
    - {command: napari-classicseg.edges, display_name: Edges, tabify: true}
    - {command: napari-classicseg.region_growing, display_name: Region growing, tabify: true}
    - {command: napari-classicseg.superpixels, display_name: Superpixels, tabify: true}
    - {command: napari-classicseg.clustering, display_name: Clustering, tabify: true}
    - {command: napari-classicseg.graph_cuts, display_name: Graph cuts, tabify: true}
    - {command: napari-classicseg.brain_tissues, display_name: Brain tissues, tabify: true}
    - {command: napari-classicseg.objects, display_name: Objects, tabify: true}
    - {command: napari-classicseg.learn, display_name: Learn, tabify: true}
    - {command: napari-classicseg.edit, display_name: Edit, tabify: true}
    - {command: napari-classicseg.try_all, display_name: Try all, tabify: true}
    - {command: napari-classicseg.measure, display_name: Measure, tabify: true}
    - {command: napari-classicseg.batch, display_name: Batch, tabify: true}
  menus:
    napari/layers/segment:
      - command: napari-classicseg.workbench
      - command: napari-classicseg.threshold
      - command: napari-classicseg.edges
      - command: napari-classicseg.region_growing
      - command: napari-classicseg.superpixels
      - command: napari-classicseg.clustering
      - command: napari-classicseg.graph_cuts
      - command: napari-classicseg.brain_tissues
      - command: napari-classicseg.objects
      - command: napari-classicseg.learn
      - command: napari-classicseg.edit
      - command: napari-classicseg.try_all
      - command: napari-classicseg.measure
      - command: napari-classicseg.batch
    napari/layers/measure:
      - command: napari-classicseg.measure
    napari/file/io_utilities:
      - command: napari-classicseg.open
      - command: napari-classicseg.open_folder
    napari/layers/visualize:
      - command: napari-classicseg.surface
  sample_data:
    - {command: napari-classicseg.sample_brain, key: brain, display_name: Brain (MNI T1)}
    - {command: napari-classicseg.sample_nuclei, key: nuclei, display_name: Touching nuclei (3-D)}
    - {command: napari-classicseg.sample_cells, key: cells, display_name: Cells (three channels)}
    - {command: napari-classicseg.sample_vessels, key: vessels, display_name: Vessels}
    - {command: napari-classicseg.sample_movie, key: movie, display_name: Dividing cells (movie)}
    - {command: napari-classicseg.sample_tissue, key: tissue, display_name: Stained tissue (color)}
    - {command: napari-classicseg.sample_textures, key: textures, display_name: Textures}
    - {command: napari-classicseg.sample_page, key: page, display_name: Page (uneven light)}
    - {command: napari-classicseg.sample_coins, key: coins, display_name: Coins}
  readers:
    - command: napari-classicseg.read
      filename_patterns: [
        "*.nii", "*.nii.gz", "*.hdr", "*.img", "*.nrrd", "*.nhdr", "*.mha", "*.mhd", "*.mgz",
        "*.mgh", "*.dcm", "*.dicom", "*.ima", "*.nd2", "*.czi", "*.lif", "*.mrc", "*.mrcs",
        "*.map", "*.rec", "*.par", "*.companion.ome", "*.ndpi", "*.qptiff", "*.scn", "*.lsm",
        "*.stk", "*.roi", "*.zip", "*.geojson",
      ]
  # npe2 takes any writer whose plugin's name starts with "napari" for napari's own. It prefers the
  # longest suffix, and then the fewest layer types. So that napari's own writers keep their files,
  # these list a second, optional type, and no suffix such as .ome.tif that extends one of napari's.
  writers:
    - command: napari-classicseg.write
      display_name: TIFF labels with spacing
      layer_types: [labels, "vectors?"]
      filename_extensions: [.tif, .tiff]
    - command: napari-classicseg.write
      display_name: NIfTI labels with spacing
      layer_types: [labels, "vectors?"]
      filename_extensions: [.nii.gz, .nii]
    - command: napari-classicseg.write
      display_name: OME-Zarr labels with spacing
      layer_types: [labels, "vectors?"]
      filename_extensions: [.ome.zarr, .zarr]
    - command: napari-classicseg.write
      display_name: 3D Slicer segmentation
      layer_types: [labels, "vectors?"]
      filename_extensions: [.seg.nrrd]
    - command: napari-classicseg.write
      display_name: NRRD, MHA or MGZ labels with spacing
      layer_types: [labels, "vectors?"]
      filename_extensions: [.nrrd, .mha, .mgz, .mgh]
    - command: napari-classicseg.write
      display_name: outlines for ImageJ
      layer_types: [labels, "vectors?"]
      filename_extensions: [.zip]
    - command: napari-classicseg.write
      display_name: outlines for QuPath
      layer_types: [labels, "vectors?"]
      filename_extensions: [.geojson]
    - command: napari-classicseg.write
      display_name: surfaces
      layer_types: [labels, "vectors?"]
      filename_extensions: [.stl, .obj, .ply]
    - command: napari-classicseg.write
      display_name: TIFF image with spacing
      layer_types: [image, "vectors?"]
      filename_extensions: [.tif, .tiff]
    - command: napari-classicseg.write
      display_name: NIfTI image with spacing
      layer_types: [image, "vectors?"]
      filename_extensions: [.nii.gz, .nii]
    - command: napari-classicseg.write
      display_name: OME-Zarr, NRRD, MHA or MGZ image with spacing
      layer_types: [image, "vectors?"]
      filename_extensions: [.ome.zarr, .zarr, .nrrd, .mha, .mgz, .mgh]
    - command: napari-classicseg.write
      display_name: surfaces
      layer_types: [surface, "vectors?"]
      filename_extensions: [.stl, .obj, .ply]
