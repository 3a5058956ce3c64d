DATASET:
  NAME: "OfficeHomeDG"
