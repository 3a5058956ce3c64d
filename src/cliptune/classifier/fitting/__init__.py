"""From labelled pictures to a model, and the folder that `fit` writes."""
