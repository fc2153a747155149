name: gpuseg
display_name: gpuseg
contributions:
  commands:
    - id: gpuseg.panel
      title: Segment, cut and learn
      python_name: gpuseg.napari.panel:Panel
  widgets:
    - command: gpuseg.panel
      display_name: Segment
