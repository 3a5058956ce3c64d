DATASET:
  NAME: "StanfordCars"
