DATASET:
  NAME: "BongardFolders"
