DATASET:
  NAME: "BongardHOI"
