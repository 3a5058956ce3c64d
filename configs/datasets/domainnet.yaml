DATASET:
  NAME: "DomainNet"
