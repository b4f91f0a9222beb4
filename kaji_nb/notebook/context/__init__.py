"""What the model is told of the notebook: cells, variables and attachments."""
