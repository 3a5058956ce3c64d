DATASET:
  NAME: "OfficeHome"
