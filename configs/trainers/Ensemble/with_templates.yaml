# Finished runs together with the 80 templates.
# cliptune train --trainer Ensemble --dataset-config-file imagenet_a --config-file with_templates \
#   TRAINER.ENSEMBLE.MODELS RUN
TRAINER:
  ENSEMBLE:
    TEMPLATES: ["openai80"]
