DATASET:
  NAME: "Shapes"
