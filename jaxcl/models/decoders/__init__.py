"""Language models in the layout of `transformers`: GPT-2 and Llama."""
